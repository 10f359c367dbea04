// Provides the shapes, sharding labels and gradients of broadcasting. It follows NumPy's rule,
// except that Paddle's `axis` may say where an operand's dimensions start.

#pragma once

#include <string>

#include "graph/gradient_builder.h"

namespace shakedown {

// `shape` with ones around it, to reach `rank`. It starts at `axis`, or with -1 ends at the end.
Shape PadShape(const Shape& shape, int rank, int64_t axis = -1);

// The shape that two of equal rank broadcast to.
Shape BroadcastShapes(const Shape& a, const Shape& b);

// The sharding labels of an operand that is padded as above and broadcast to `result`.
std::string BroadcastSubscripts(const Shape& operand, const Shape& result, int64_t axis = -1);

// `value` itself if it has that shape already.
ValueId Reshaped(Builder& builder, ValueId value, const Shape& shape);

// `value` itself if it has that data type already.
ValueId CastTo(Builder& builder, ValueId value, DType dtype);

// The gradient of broadcasting: sums `value` down to the shape of an operand.
ValueId SumTo(Builder& builder, ValueId value, const Shape& operand, int64_t axis = -1);

}  // namespace shakedown
