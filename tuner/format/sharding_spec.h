#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/attribute.h"
#include "graph/host_tensor.h"
#include "runtime/digest.h"

namespace shakedown {

// The members of a group each take an equal run of one dimension, padded with zeros at its end.
struct DimShard {
  // The tensor is flattened first.
  static constexpr int kFlat = -1;

  int dimension = 0;
  int64_t group_id = 0;
  int64_t parts = 1;
  // Of each run.
  int64_t size = 0;

  // The shape that is cut, given the tensor's.
  Shape Before(const Shape& shape) const {
    return dimension == kFlat ? Shape{Elements(shape)} : shape;
  }
  int axis() const { return dimension == kFlat ? 0 : dimension; }

  bool operator==(const DimShard&) const = default;
};

// How the ranks of a stage hold a variable of the serial program. Along any ring that is not named
// here, they have copies.
struct ShardingSpec {
  Shape shape;
  // In the order in which they apply.
  std::vector<DimShard> shards;
  // Along these rings each has a term of a sum.
  Ints partial_groups;

  bool Names(int64_t group_id) const;
  bool operator==(const ShardingSpec&) const = default;
};

// By name. Every rank has all of a variable that is not listed.
using ShardingSpecs = std::map<std::string, ShardingSpec, std::less<>>;

// A rank's position in a ring.
using PositionIn = std::function<int64_t(int64_t group_id)>;

HostTensor LocalShard(HostTensor whole, const ShardingSpec& sharding, const PositionIn& position);
// The whole tensor with the part in its place, and zeros around it.
HostTensor ZeroPadToGlobal(HostTensor part, const ShardingSpec& sharding,
                           const PositionIn& position);
// Where the elements of a part, which has that many, are in the whole tensor.
ShardIndex IndexOfShard(int64_t elements, const ShardingSpec& sharding, const PositionIn& position);

}  // namespace shakedown
