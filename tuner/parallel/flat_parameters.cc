#include "tuner/parallel/flat_parameters.h"

#include <algorithm>

#include "tuner/parallel/interim_ops.h"

namespace shakedown {

FlatParameters::FlatParameters(const Program& program, std::vector<ParameterSharding> shards,
                               const std::vector<bool>& experts)
    : source_(program),
      shards_(std::move(shards)),
      flat_(program.values.size()),
      partial_(program.values.size()),
      is_state_(program.values.size()) {
  if (shards_.empty()) return;
  const auto axes_of = [&](ValueId parameter) {
    Axes axes = 0;
    for (size_t i = 0; i < shards_.size(); ++i) {
      if (experts[parameter] ? shards_[i].of_experts : shards_[i].of_dense) axes |= Axes{1} << i;
    }
    return axes;
  };
  for (const State& state : program.state) {
    if (state.in != kNoValue) is_state_[state.in] = true;
  }
  // ZeRO 1 and 2 shard only what the optimizer needs, and ZeRO 3 the frozen parameters too.
  const bool shards_frozen = std::ranges::none_of(shards_, &ParameterSharding::gathers_once);
  for (const Op& op : program.ops) {
    const OpView view(program, op);
    if (shards_frozen && op.Is(Trait::kParameterUse))
      flat_[view.Operand("X")] = axes_of(view.Operand("X"));
    if (op.Is(Trait::kParameterGradient))
      flat_[view.Operand("X")] = flat_[view.Operand("X@GRAD")] = axes_of(view.Operand("X"));
    if (op.role == Role::kOptimize) Within(Describe(program, op), [&] { Spread(view); });
  }
}

void FlatParameters::Spread(const OpView& op) {
  const Values inputs = AllInputs(op.op());
  const auto first = std::ranges::find_if(inputs, [&](ValueId input) { return IsFlat(input); });
  if (first == inputs.end()) return;
  const auto require = [](bool condition) {
    if (!condition)
      Fail(ErrorType::kUnimplemented, "it cannot work on a flat shard of a parameter");
  };
  require(static_cast<bool>(op.def().sharding));
  const Axes axes = flat_[*first];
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
      if (updated && is_state_[input] && is_elementwise(slot)) flat_[input] = axes;
      require(IsFlat(input) ? flat_[input] == axes && is_elementwise(slot)
                            : source_.type(input).elements() == 1 && !rule.linear);
    }
  }
  const bool reduces = op.Is(Trait::kReduction);
  for (const Slot& slot : op.def().outputs) {
    for (const ValueId output : slot.shape_only ? Values() : op.Operands(slot.name)) {
      partial_[output] = reduces ? axes : 0;
      flat_[output] = !reduces && is_elementwise(slot) ? axes : 0;
      require(IsFlat(output) || source_.type(output).elements() == 1);
    }
  }
}

int64_t FlatParameters::PartsOf(ValueId value) const {
  int64_t parts = 1;
  for (size_t i = 0; i < shards_.size(); ++i)
    parts *= IsShardedAlong(value, i) ? shards_[i].size : 1;
  return parts;
}

TensorType FlatParameters::LocalType(ValueId value) const {
  const TensorType& type = source_.type(value);
  return IsFlat(value) ? TensorType{type.dtype, {PaddedSize(value) / PartsOf(value)}} : type;
}

ValueId FlatParameters::Summed(Builder& builder, ValueId value, Axes axes) const {
  for (size_t i = 0; i < shards_.size(); ++i) {
    if ((axes >> i & 1) != 0)
      value = builder.Emit("c_allreduce_sum", {{"X", value}}, {{"ring_id", shards_[i].group_id}});
  }
  return value;
}

// Addends that are partial along the same axes share their all-reduces.
void FlatParameters::CopySum(const Op& op, Rewriter& rewriter) {
  std::map<Axes, Values> alike;
  for (const ValueId addend : op.inputs[0])
    alike[partial_[addend]].push_back(rewriter.Mapped(addend));
  Builder& builder = rewriter.builder();
  Values totals;
  for (const auto& [axes, addends] : alike)
    totals.push_back(Summed(builder, builder.Emit("sum", {{"X", addends}}), axes));
  rewriter.Copy(op, {{"X", totals}});
}

void FlatParameters::Copy(const Op& op, Rewriter& rewriter) {
  const Values inputs = DataInputs(op);
  if (std::ranges::all_of(inputs, [&](ValueId input) { return partial_[input] == 0; }))
    return rewriter.Copy(op);
  const Axes axes = partial_[inputs[0]];
  const bool passes =
      op.def->sharding && op.def->sharding({source_, op}).linear &&
      std::ranges::all_of(inputs, [&](ValueId input) { return partial_[input] == axes; });
  if (!passes && op.Is(Trait::kAddN)) return CopySum(op, rewriter);
  for (const ValueId output : Flatten(op.outputs)) partial_[output] = passes ? axes : 0;
  for (const ValueId input : passes ? Values() : inputs) {
    if (partial_[input] == 0) continue;
    rewriter.Replace(input, Summed(rewriter.builder(), rewriter.Mapped(input),
                                   std::exchange(partial_[input], 0)));
  }
  rewriter.Copy(op);
}

}  // namespace shakedown
