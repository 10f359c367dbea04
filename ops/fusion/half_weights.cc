#include <algorithm>
#include <unordered_set>

#include "graph/half_float.h"
#include "graph/passes/use_def.h"
#include "ops/fusion/fusion.h"

namespace shakedown {

bool SavesMemory(const Program& program) {
  const auto recomputes = [](const Op& op) { return op.recomputed && op.Is(Trait::kContraction); };
  return std::ranges::any_of(program.ops, recomputes) ||
         std::ranges::any_of(program.state, &State::on_host);
}

std::vector<HalfWeight> KeepHalfWeights(Program& program, const FusionOptions& options) {
  if (SavesMemory(program)) return {};
  const UseDef chains(program);
  const std::vector<bool> kept = KeptValues(program, options);
  std::unordered_set<std::string> names;
  for (const State& state : program.state) names.insert(state.name);
  std::vector<HalfWeight> halves;
  Values replacement(program.values.size(), kNoValue);

  for (const State& master : std::vector(program.state)) {
    if (!master.is_parameter || master.in == kNoValue ||
        program.type(master.in).dtype != DType::kFloat32)
      continue;
    const Op* const update = master.out == kNoValue ? nullptr : chains.Producer(master.out);
    if (update != nullptr &&
        (!update->Is(Trait::kOptimizerUpdate) || update->outputs[0][0] != master.out ||
         update->inputs[0][0] != master.in))
      continue;
    State half{master.name + "@half"};
    for (const Op* const cast : chains.Users(master.in)) {
      if (!cast->Is(Trait::kCast) || names.contains(half.name)) continue;
      const ValueId result = cast->outputs[0][0];
      const TensorType type = program.type(result);
      if (!IsHalfPrecision(type.dtype) || kept[result]) continue;
      if (half.in == kNoValue) {
        half.in = static_cast<ValueId>(program.values.size());
        program.values.push_back({half.name, type});
      }
      if (type == program.type(half.in)) replacement[result] = half.in;
    }
    if (half.in == kNoValue) continue;
    if (update != nullptr) {
      half.out = static_cast<ValueId>(program.values.size());
      program.values.push_back(Value(program.values[half.in]));
      Op& changed = program.ops[update - program.ops.data()];
      changed.inputs[FindSlot(changed.def->inputs, "HalfParam")] = {half.in};
      changed.outputs[FindSlot(changed.def->outputs, "HalfParamOut")] = {half.out};
    }
    program.state.push_back(half);
    halves.push_back({half.name, master.name});
  }

  if (halves.empty()) return halves;
  replacement.resize(program.values.size(), kNoValue);
  std::erase_if(program.ops, [&](const Op& op) {
    return op.Is(Trait::kCast) && replacement[op.outputs[0][0]] != kNoValue;
  });
  for (Op& op : program.ops) {
    RenumberValues(op, [&](ValueId& value) {
      if (replacement[value] != kNoValue) value = replacement[value];
    });
  }
  return halves;
}

}  // namespace shakedown
