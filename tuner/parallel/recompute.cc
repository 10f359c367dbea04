#include "tuner/parallel/recompute.h"

#include <algorithm>

#include <set>

#include "graph/passes/rewriter.h"
#include "graph/passes/use_def.h"

namespace shakedown {

Program Rematerialize(const Program& program, const OpRegistry& registry,
                      const std::vector<bool>& dropped) {
  const UseDef chains(program);
  Rewriter rewriter(registry, program);
  Builder& builder = rewriter.builder();
  Values again(program.values.size(), kNoValue);
  const auto inputs_of = [&](const Op& op) {
    return rewriter.InputsOf(op, [&](const Slot& slot, ValueId value) {
      return dropped[value] && !slot.shape_only ? again[value] : rewriter.Mapped(value);
    });
  };
  return rewriter.Run([&](const Op& op) {
    if (op.role != Role::kBackward) return rewriter.Copy(op);
    // In the order of the program, as they point into it.
    std::set<const Op*> repeated;
    for (Values wanted = DataInputs(op); !wanted.empty();) {
      const ValueId value = wanted.back();
      wanted.pop_back();
      if (!dropped[value] || again[value] != kNoValue ||
          !repeated.insert(chains.Producer(value)).second)
        continue;
      std::ranges::copy(DataInputs(*chains.Producer(value)), std::back_inserter(wanted));
    }
    for (const Op* const earlier : repeated) {
      builder.Follow(*earlier);
      builder.SetRole(Role::kBackward);
      builder.SetRecomputed(true);
      const Values outputs = Flatten(earlier->outputs);
      const Values copies = rewriter.Clone(*earlier, inputs_of(*earlier));
      for (size_t i = 0; i < outputs.size(); ++i) {
        again[outputs[i]] = builder.Name(copies[i], program.name(outputs[i]) + "@again");
      }
    }
    builder.Follow(op);
    rewriter.Copy(op, inputs_of(op));
  });
}

}  // namespace shakedown
