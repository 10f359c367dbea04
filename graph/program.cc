#include "graph/program.h"

#include <algorithm>
#include "graph/op_view.h"

namespace shakedown {

// Passes list operands all the time, and one allocation then serves almost every op.
constexpr size_t kUsualOperands = 12;

const OpDef& ConditionalDef() {
  static const OpDef def{.name = "conditional_block",
                         .inputs = {"Cond", Slot("Old").Variadic().Optional()},
                         .outputs = {Slot("Out").Variadic()},
                         .infer = [](Inference& op) {
                           const TensorType& condition = op.Type("Cond");
                           Require(condition.dtype == DType::kBool && condition.elements() == 1,
                                   "the condition must be one bool, not {}", ToString(condition));
                           for (int i = 0; i < op.Count("Old"); ++i)
                             op.Set("Out", op.Type("Old", i));
                         }};
  return def;
}

ValueId Program::Find(std::string_view variable) const {
  for (auto value = static_cast<ValueId>(values.size()) - 1; value >= 0; --value) {
    if (values[value].name == variable) return value;
  }
  return kNoValue;
}

void ForEachOp(const std::vector<Op>& ops, const std::function<void(const Op&)>& visit) {
  for (const Op& op : ops) {
    visit(op);
    ForEachOp(op.body, visit);
  }
}

void RenumberValues(Op& op, const std::function<void(ValueId&)>& renumber) {
  for (Values& slot : op.inputs) std::ranges::for_each(slot, renumber);
  for (Op& inner : op.body) RenumberValues(inner, renumber);
  std::ranges::for_each(op.yields, renumber);
  for (Values& slot : op.outputs) std::ranges::for_each(slot, renumber);
}

Values Flatten(const std::vector<Values>& slots) {
  if (slots.size() == 1) return slots[0];
  Values all;
  all.reserve(kUsualOperands);
  for (const Values& slot : slots) all.insert(all.end(), slot.begin(), slot.end());
  return all;
}

namespace {

void AddInputs(const Op& op, bool data_only, Values& inputs) {
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    if (data_only && op.def->inputs[slot].shape_only) continue;
    inputs.insert(inputs.end(), op.inputs[slot].begin(), op.inputs[slot].end());
  }
  for (const Op& inner : op.body) AddInputs(inner, data_only, inputs);
  inputs.insert(inputs.end(), op.yields.begin(), op.yields.end());
}

}  // namespace

Values AllInputs(const Op& op) {
  Values inputs;
  inputs.reserve(kUsualOperands);
  AddInputs(op, false, inputs);
  return inputs;
}

Values DataInputs(const Op& op) {
  Values inputs;
  inputs.reserve(kUsualOperands);
  AddInputs(op, true, inputs);
  return inputs;
}

std::string Describe(const Program& program, const Op& op) {
  std::string text = "op " + op.def->name;
  if (const Values outputs = Flatten(op.outputs); !outputs.empty())
    text += fmt::format(" (writes {})", program.name(outputs.front()));
  return op.scope ? text + " in " + *op.scope : text;
}

}  // namespace shakedown
