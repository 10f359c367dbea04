// A sharding spec says how the ranks of a pipeline stage hold a variable of the serial program.
// Along each process group the variable is sharded, partial or replicated, as a DTensor is along a
// mesh axis. All shards have the same size, and are padded with zeros where a dimension does not
// divide. The functions convert host tensors between the global tensor and one rank's shard, with
// no communication.

#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/attribute.h"
#include "graph/host_tensor.h"
#include "runtime/digest.h"

namespace shakedown {

// Shards one dimension equally over the members of a process group, padded with zeros at its end.
struct DimShard {
  // The tensor is flattened first.
  static constexpr int kFlat = -1;

  int dimension = 0;
  int64_t group_id = 0;
  int64_t parts = 1;
  // The length of each shard along the dimension, with its padding.
  int64_t size = 0;
  // Only activations have these two, and are then not padded. The dimension is first split into
  // `outer` blocks, and each of those is sharded. Under `mirrored` a block has 2 * `parts` pieces,
  // and rank r holds pieces r and 2 * `parts` - 1 - r.
  int64_t outer = 1;
  bool mirrored = false;

  // The shape to which the sharding applies, given the tensor's own.
  Shape Before(const Shape& shape) const {
    return dimension == kFlat ? Shape{Elements(shape)} : shape;
  }
  int axis() const { return dimension == kFlat ? 0 : dimension; }

  bool operator==(const DimShard&) const = default;
};

// The variable is replicated along any process group that is not named here.
struct ShardingSpec {
  Shape shape;
  // In the order in which they apply.
  std::vector<DimShard> shards;
  // Along these process groups each rank holds a partial value, and the variable is their sum.
  Ints partial_groups;

  bool Names(int64_t group_id) const;
  bool operator==(const ShardingSpec&) const = default;
};

// By name. A variable that is not listed is replicated.
using ShardingSpecs = std::map<std::string, ShardingSpec, std::less<>>;

// A rank's position in a process group.
using PositionIn = std::function<int64_t(int64_t group_id)>;

HostTensor LocalShard(HostTensor global, const ShardingSpec& sharding, const PositionIn& position);
// The global tensor with this rank's shard in its place, and zeros elsewhere.
HostTensor ZeroPadToGlobal(HostTensor local, const ShardingSpec& sharding,
                           const PositionIn& position);
// Maps the elements of a shard, which has `elements` of them, to their places in the global tensor.
ShardIndex IndexOfShard(int64_t elements, const ShardingSpec& sharding, const PositionIn& position);

}  // namespace shakedown
