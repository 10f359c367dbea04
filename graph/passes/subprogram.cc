#include "graph/passes/subprogram.h"

#include <algorithm>

namespace shakedown {

std::vector<bool> NeededOps(const Program& program, const Values& roots,
                            const std::vector<bool>& given) {
  std::vector<bool> wanted(program.values.size());
  const auto want = [&](ValueId value) { wanted[value] = given.empty() || !given[value]; };
  std::ranges::for_each(roots, want);
  std::vector<bool> needed(program.ops.size());
  for (auto i = std::ssize(program.ops) - 1; i >= 0; --i) {
    const Op& op = program.ops[i];
    needed[i] = std::ranges::any_of(Flatten(op.outputs), [&](ValueId out) { return wanted[out]; });
    if (needed[i]) std::ranges::for_each(AllInputs(op), want);
  }
  return needed;
}

Program Subprogram(const Program& program, const std::vector<bool>& ops, const Values& outputs) {
  Program part{.outputs = outputs};
  std::vector<bool> used(program.values.size());
  std::vector<bool> written(program.values.size());
  for (size_t i = 0; i < ops.size(); ++i) {
    if (ops[i]) part.ops.push_back(program.ops[i]);
  }
  ForEachOp(part.ops, [&](const Op& op) {
    for (const ValueId value : Flatten(op.outputs)) used[value] = written[value] = true;
    for (const ValueId value : AllInputs(op)) used[value] = true;
  });
  for (const ValueId output : outputs) used[output] = true;

  Values numbers(used.size(), kNoValue);
  for (size_t value = 0; value < used.size(); ++value) {
    if (!used[value]) continue;
    numbers[value] = static_cast<ValueId>(part.values.size());
    part.values.push_back(program.values[value]);
  }
  const auto renumber = [&](ValueId& value) { value = value == kNoValue ? value : numbers[value]; };
  for (State state : program.state) {
    if (state.out != kNoValue && !written[state.out]) state.out = kNoValue;
    if (state.in != kNoValue) written[state.in] = true;
    renumber(state.in);
    renumber(state.out);
    if (state.last() != kNoValue) part.state.push_back(state);
  }
  for (size_t value = 0; value < used.size(); ++value) {
    if (used[value] && !written[value]) part.feeds.push_back(numbers[value]);
  }
  for (Op& op : part.ops) RenumberValues(op, renumber);
  std::ranges::for_each(part.outputs, renumber);
  return part;
}

std::vector<bool> Downstream(const Program& program, const Values& sources) {
  std::vector<bool> reached(program.values.size());
  for (const ValueId source : sources) reached[source] = true;
  for (const Op& op : program.ops) {
    if (std::ranges::none_of(DataInputs(op), [&](ValueId value) { return reached[value]; }))
      continue;
    for (const ValueId output : Flatten(op.outputs)) reached[output] = true;
  }
  return reached;
}

std::vector<bool> DownstreamOfParameters(const Program& program) {
  Values parameters;
  for (const State& state : program.state) {
    if (state.is_parameter && state.in != kNoValue) parameters.push_back(state.in);
  }
  return Downstream(program, parameters);
}

}  // namespace shakedown
