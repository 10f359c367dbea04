#include "ops/common/broadcast.h"

#include <algorithm>

namespace shakedown {

Shape PadShape(const Shape& shape, int rank, int64_t axis) {
  const int64_t missing = rank - std::ssize(shape);
  if (missing == 0) return shape;
  const int64_t before = axis == -1 ? missing : axis;
  Require(before >= 0 && before <= missing, "{} does not fit in rank {} from axis {}",
          ToString(shape), rank, axis);
  Shape padded(rank, 1);
  std::ranges::copy(shape, padded.begin() + before);
  return padded;
}

Shape BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result;
  for (size_t i = 0; i < a.size(); ++i) {
    if (a[i] != b[i] && a[i] != 1 && b[i] != 1) {
      Fail(ErrorType::kInvalidArgument, "shapes {} and {} do not broadcast", ToString(a),
           ToString(b));
    }
    result.push_back(std::max(a[i], b[i]));
  }
  return result;
}

std::string BroadcastSubscripts(const Shape& operand, const Shape& result, int64_t axis) {
  const size_t missing = result.size() - operand.size();
  const size_t before = axis == -1 || missing == 0 ? missing : axis;
  std::string rule = Letters(static_cast<int>(result.size())).substr(before, operand.size());
  for (size_t i = 0; i < operand.size(); ++i) {
    if (operand[i] != result[before + i]) rule[i] = '.';
  }
  return rule;
}

ValueId Reshaped(Builder& builder, ValueId value, const Shape& shape) {
  if (builder.TypeOf(value).shape == shape) return value;
  return builder.Emit("reshape2", {{"X", value}}, {{"shape", shape}});
}

ValueId CastTo(Builder& builder, ValueId value, DType dtype) {
  const DType from = builder.TypeOf(value).dtype;
  if (from == dtype) return value;
  return builder.Emit("cast", {{"X", value}},
                      {{"in_dtype", Code(from)}, {"out_dtype", Code(dtype)}});
}

ValueId SumTo(Builder& builder, ValueId value, const Shape& operand, int64_t axis) {
  const TensorType type = builder.TypeOf(value);
  if (type.elements() != Elements(operand)) {
    const Shape padded = PadShape(operand, type.rank(), axis);
    Ints dims;
    for (int i = 0; i < type.rank(); ++i) {
      if (padded[i] != type.shape[i]) dims.push_back(i);
    }
    value = builder.Emit("reduce_sum", {{"X", value}}, {{"dim", dims}});
  }
  return Reshaped(builder, value, operand);
}

}  // namespace shakedown
