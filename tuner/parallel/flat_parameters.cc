#include "tuner/parallel/flat_parameters.h"

#include <algorithm>

#include "tuner/parallel/interim_ops.h"

namespace shakedown {

FlatParameters::FlatParameters(const Program& program, std::vector<ParameterSharding> shards)
    : source_(program),
      shards_(std::move(shards)),
      flat_(program.values.size()),
      partial_(program.values.size()),
      is_state_(program.values.size()) {
  if (shards_.empty()) return;
  for (const MeshAxis& axis : shards_) parts_ *= axis.size;
  for (const State& state : program.state) {
    if (state.in != kNoValue) is_state_[state.in] = true;
  }
  // ZeRO 1 and 2 shard only what the optimizer needs, and ZeRO 3 the frozen parameters too.
  const bool shards_frozen = std::ranges::none_of(shards_, &ParameterSharding::gathers_once);
  for (const Op& op : program.ops) {
    const OpView view(program, op);
    if (shards_frozen && op.Is(Trait::kParameterUse)) flat_[view.Operand("X")] = true;
    if (op.Is(Trait::kParameterGradient))
      flat_[view.Operand("X")] = flat_[view.Operand("X@GRAD")] = true;
    if (op.role == Role::kOptimize) Within(Describe(program, op), [&] { Spread(view); });
  }
}

void FlatParameters::Spread(const OpView& op) {
  const Values inputs = AllInputs(op.op());
  const auto first = std::ranges::find_if(inputs, [&](ValueId input) { return flat_[input]; });
  if (first == inputs.end()) return;
  const auto require = [](bool condition) {
    if (!condition)
      Fail(ErrorType::kUnimplemented, "it cannot work on a flat shard of a parameter");
  };
  require(static_cast<bool>(op.def().sharding));
  const ShardingRule rule = op.def().sharding(op);
  require(!rule.averages && (op.def().keeps_zeros || rule.linear));
  const std::string letters = Letters(source_.type(*first).rank());
  const auto is_elementwise = [&](const Slot& slot) {
    const auto found = rule.of_slot.find(slot.name);
    return found != rule.of_slot.end() && found->second == letters &&
           op.Size(slot.name) == source_.type(*first).elements();
  };
  for (const Slot& slot : op.def().inputs) {
    const bool updated =
        std::ranges::count(op.def().overwrites, slot.name + "Out", &Overwrite::output) > 0;
    for (const ValueId input : op.Operands(slot.name)) {
      if (updated && is_state_[input] && is_elementwise(slot)) flat_[input] = true;
      require(flat_[input] ? is_elementwise(slot)
                           : source_.type(input).elements() == 1 && !rule.linear);
    }
  }
  const bool reduces = op.Is(Trait::kReduction);
  for (const Slot& slot : op.def().outputs) {
    for (const ValueId output : slot.shape_only ? Values() : op.Operands(slot.name)) {
      partial_[output] = reduces;
      flat_[output] = !reduces && is_elementwise(slot);
      require(flat_[output] || source_.type(output).elements() == 1);
    }
  }
}

TensorType FlatParameters::LocalType(ValueId value) const {
  const TensorType& type = source_.type(value);
  return flat_[value] ? TensorType{type.dtype, {PaddedSize(value) / parts_}} : type;
}

ValueId FlatParameters::Summed(Builder& builder, ValueId value) const {
  for (const MeshAxis& axis : shards_) {
    value = builder.Emit("c_allreduce_sum", {{"X", value}}, {{"ring_id", axis.group_id}});
  }
  return value;
}

void FlatParameters::Copy(const Op& op, Rewriter& rewriter) {
  const Values inputs = DataInputs(op);
  const auto is_partial = [&](ValueId input) { return partial_[input]; };
  if (std::ranges::any_of(inputs, is_partial)) {
    const bool passes = op.def->sharding && op.def->sharding({source_, op}).linear &&
                        std::ranges::all_of(inputs, is_partial);
    for (const ValueId output : Flatten(op.outputs)) partial_[output] = passes;
    for (const ValueId input : passes ? Values() : inputs) {
      if (partial_[input])
        rewriter.Replace(input, Summed(rewriter.builder(), rewriter.Mapped(input)));
      partial_[input] = false;
    }
  }
  rewriter.Copy(op);
}

}  // namespace shakedown
