#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "graph/attribute.h"
#include "graph/host_tensor.h"
#include "runtime/digest.h"

namespace shakedown {

// The members of a ring each take an equal run of one dimension, padded with zeros at its end.
struct Cut {
  // The tensor is flattened first.
  static constexpr int kFlat = -1;

  int dimension = 0;
  int64_t ring_id = 0;
  int64_t parts = 1;
  // Of each run.
  int64_t size = 0;

  // The shape that is cut, given the tensor's.
  Shape Before(const Shape& shape) const {
    return dimension == kFlat ? Shape{Elements(shape)} : shape;
  }
  int axis() const { return dimension == kFlat ? 0 : dimension; }

  bool operator==(const Cut&) const = default;
};

// How the ranks of a stage hold a variable of the serial program. Along any ring that is not named
// here, they have copies.
struct Layout {
  Shape shape;
  // In the order in which they apply.
  std::vector<Cut> cuts;
  // Along these rings each has a term of a sum.
  Ints summed_rings;

  bool Names(int64_t ring) const;
  bool operator==(const Layout&) const = default;
};

// By name. Every rank has all of a variable that is not listed.
using Layouts = std::map<std::string, Layout, std::less<>>;

// A rank's position in a ring.
using PositionIn = std::function<int64_t(int64_t ring)>;

HostTensor TakePart(HostTensor whole, const Layout& layout, const PositionIn& position);
// The whole tensor with the part in its place, and zeros around it.
HostTensor PlaceInWhole(HostTensor part, const Layout& layout, const PositionIn& position);
// Where the elements of a part, which has that many, are in the whole tensor.
ShardIndex IndexOfPart(int64_t elements, const Layout& layout, const PositionIn& position);

}  // namespace shakedown
