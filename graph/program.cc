#include "graph/program.h"

#include "graph/op_view.h"

namespace shakedown {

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

Values Flatten(const std::vector<Values>& slots) {
  Values all;
  for (const Values& slot : slots) all.insert(all.end(), slot.begin(), slot.end());
  return all;
}

std::string Describe(const Program& program, const Op& op) {
  for (const Values& slot : op.outputs) {
    if (!slot.empty())
      return fmt::format("op {} (writes {})", op.def->name, program.name(slot.front()));
  }
  return "op " + op.def->name;
}

}  // namespace shakedown
