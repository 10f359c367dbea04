#include "graph/half_float.h"
#include "ops/common/broadcast.h"
#include "ops/fusion/canonicalize.h"
#include "ops/fusion/matching.h"
#include "ops/shape/slice.h"

namespace shakedown {
namespace {

// Whether `part` is the first or the second half of the last dimension of `x`.
bool IsHalfOf(const Editor& editor, ValueId part, ValueId x, int which) {
  const Op* const op = editor.Behind(part);
  Shape half = editor.Dims(x);
  half.back() /= 2;
  if (!IsOneOf(op, {"slice", "split"}) || Unaliased(editor, op->inputs[0][0]) != x ||
      editor.Dims(part) != half)
    return false;
  if (IsOneOf(op, {"split"})) return op->outputs[0].size() == 2 && op->outputs[0][which] == part;
  return SliceBox::Of(editor.View(*op)).starts == Ints{0, 0, 0, which * half.back()};
}

// Whether `value` is transformers' rotate_half(x): concat(-second half, first half).
bool IsRotatedHalf(const Editor& editor, ValueId value, ValueId x) {
  const Op* const concat = editor.Behind(value);
  if (!IsOneOf(concat, {"concat"}) || concat->inputs[0].size() != 2 ||
      editor.Dims(value) != editor.Dims(x))
    return false;
  const Op* const negation = editor.Behind(concat->inputs[0][0]);
  return FactorOf(editor, negation) == -1 && IsHalfOf(editor, negation->inputs[0][0], x, 1) &&
         IsHalfOf(editor, concat->inputs[0][1], x, 0);
}

// Replaces x * cosines + rotate_half(x) * sines, if the tables vary along just the positions and
// the width.
bool ReplaceRotation(Editor& editor, const Op& sum, ValueId x, ValueId cosines, ValueId sines) {
  const Shape& shape = editor.Dims(x);
  const Shape table = PadShape(editor.Dims(cosines), 4);
  const int positions = table[2] == 1 && table[1] == shape[1] ? 1 : 2;
  Shape expected = {1, 1, 1, shape[3]};
  expected[positions] = shape[positions];
  if (table != expected || PadShape(editor.Dims(sines), 4) != expected) return false;
  Builder& builder = editor.Before(sum);
  const auto as_table = [&](ValueId value) {
    return Reshaped(builder, CastTo(builder, value, DType::kFloat32), {shape[positions], shape[3]});
  };
  const Ints order = {0, positions, 3 - positions, 3};
  const ValueId turned = builder.Emit(
      "rotary_embedding",
      {{"X", Transposed(builder, x, order)}, {"Cos", as_table(cosines)}, {"Sin", as_table(sines)}});
  editor.Replace(sum.outputs[0][0], Transposed(builder, turned, order));
  return true;
}

bool ReplaceIfRotation(Editor& editor, const Op& sum, ValueId straight, ValueId crossed) {
  const TensorType& type = editor.program().type(sum.outputs[0][0]);
  if (type.rank() != 4 || type.shape[3] % 2 != 0 || AccumulationType(type.dtype) != DType::kFloat32)
    return false;
  for (const auto& [x, cosines] : OperandsOf(editor, editor.Behind(straight), "elementwise_mul")) {
    for (const auto& [half, sines] :
         OperandsOf(editor, editor.Behind(crossed), "elementwise_mul")) {
      if (editor.Dims(x) == type.shape && IsRotatedHalf(editor, half, x) &&
          ReplaceRotation(editor, sum, x, cosines, sines))
        return true;
    }
  }
  return false;
}

}  // namespace

void FindRotaryEmbeddings(Editor& editor) {
  for (const Op& op : editor.program().ops) {
    for (const auto& [straight, crossed] : OperandsOf(editor, &op, "elementwise_add")) {
      if (editor.SoleUser(straight) != nullptr && editor.SoleUser(crossed) != nullptr &&
          ReplaceIfRotation(editor, op, straight, crossed))
        break;
    }
  }
}

}  // namespace shakedown
