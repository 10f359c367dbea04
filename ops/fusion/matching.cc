#include "ops/fusion/matching.h"

#include <algorithm>

#include "ops/constant/constant.h"
#include "ops/elementwise/scale.h"

namespace shakedown {

bool IsOneOf(const Op* op, std::initializer_list<std::string_view> names) {
  return op != nullptr && std::ranges::count(names, op->def->name) > 0;
}

bool HasOp(const Program& program, std::initializer_list<std::string_view> names) {
  return std::ranges::any_of(program.ops, [&](const Op& op) { return IsOneOf(&op, names); });
}

bool IsPlainView(const Op* op) {
  return op != nullptr && op->def->view && op->Is(Trait::kDataMovement) &&
         !op->Is(Trait::kMicroBatchSum);
}

ValueId BaseOf(const Editor& editor, ValueId value) {
  while (IsPlainView(editor.Behind(value))) value = editor.Behind(value)->inputs[0][0];
  return value;
}

ValueId Unaliased(const Editor& editor, ValueId value) {
  while (IsOneOf(editor.Behind(value), {"assign"})) value = editor.Behind(value)->inputs[0][0];
  return value;
}

std::optional<double> FactorOf(const Editor& editor, const Op* op) {
  if (!IsOneOf(op, {"scale"}) || Flatten(op->inputs).size() != 1) return std::nullopt;
  const ScaleRule rule = ScaleRule::Of(editor.View(*op));
  return rule.before == 0 && rule.after == 0 ? std::optional(rule.scale) : std::nullopt;
}

std::optional<double> FillOf(const Editor& editor, ValueId value) {
  const Op* const op = editor.chains().Producer(BaseOf(editor, value));
  if (!IsOneOf(op, {"fill_constant", "fill_any_like"}) || !DataInputs(*op).empty())
    return std::nullopt;
  const DType dtype = editor.program().type(value).dtype;
  return ConstantElements(editor.View(*op), IsHalfPrecision(dtype) ? DType::kFloat32 : dtype).At(0);
}

std::vector<std::pair<ValueId, ValueId>> OperandsOf(const Editor& editor, const Op* op,
                                                    std::string_view name) {
  if (!IsOneOf(op, {name})) return {};
  const OpView view = editor.View(*op);
  if (view.Int("axis") != -1 && view.Int("axis") != std::abs(view.Rank("X") - view.Rank("Y")))
    return {};
  const ValueId x = Unaliased(editor, view.Operand("X"));
  const ValueId y = Unaliased(editor, view.Operand("Y"));
  return {{x, y}, {y, x}};
}

ValueId Transposed(Builder& builder, ValueId value, const Ints& permutation) {
  if (std::ranges::is_sorted(permutation)) return value;
  return builder.Emit("transpose2", {{"X", value}}, {{"axis", permutation}});
}

}  // namespace shakedown
