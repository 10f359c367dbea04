#include "graph/passes/simplify.h"

#include <algorithm>
#include <map>
#include <numeric>
#include "graph/passes/use_def.h"

namespace shakedown {

namespace {

bool HasSideEffect(const Op& op) { return op.Is(Trait::kCollective) || op.Is(Trait::kDataSource); }

// Removes the ops that are not marked, and the values that they wrote.
Program KeepOps(Program program, const std::vector<bool>& kept) {
  if (std::ranges::count(kept, false) == 0) return program;
  std::vector<Op> removed;
  for (size_t i = 0; Op & op : std::exchange(program.ops, {}))
    (kept[i++] ? program.ops : removed).push_back(std::move(op));

  Values numbers(program.values.size());
  ForEachOp(removed, [&](const Op& op) {
    for (const ValueId output : Flatten(op.outputs)) numbers[output] = kNoValue;
  });
  for (size_t old = 0; Value & value : std::exchange(program.values, {})) {
    if (ValueId& number = numbers[old++]; number != kNoValue) {
      number = static_cast<ValueId>(program.values.size());
      program.values.push_back(std::move(value));
    }
  }
  const auto renumber = [&](ValueId& value) { value = value == kNoValue ? value : numbers[value]; };
  for (Op& op : program.ops) RenumberValues(op, renumber);
  std::ranges::for_each(program.feeds, renumber);
  std::ranges::for_each(program.outputs, renumber);
  for (State& state : program.state) {
    renumber(state.in);
    renumber(state.out);
  }
  return program;
}

// Equal only if the ops compute the same. As text, since -0.0 equals 0.0 as a number.
std::string SignatureOf(const Program& program, const Op& op) {
  std::string text = fmt::format("{} {} {}", op.def->name, static_cast<int>(op.role), op.stage);
  for (const Values& slot : op.inputs) text += ToString(Attribute(Ints(slot.begin(), slot.end())));
  for (const auto& [name, value] : op.attributes) text += " " + ToString(value);
  for (const Values& slot : op.outputs) {
    text += ";";
    for (const ValueId output : slot) text += program.values[output].stop_gradient ? "s" : "g";
  }
  return text;
}

}  // namespace

Program EliminateDeadCode(Program program) {
  std::vector<bool> needed = LiveOut(program);
  std::vector<bool> kept(program.ops.size());
  for (auto i = std::ssize(program.ops) - 1; i >= 0; --i) {
    const Op& op = program.ops[i];
    kept[i] = HasSideEffect(op) ||
              std::ranges::any_of(Flatten(op.outputs), [&](ValueId out) { return needed[out]; });
    ForEachOp(op.body, [&](const Op& inner) { kept[i] = kept[i] || HasSideEffect(inner); });
    for (const ValueId input : kept[i] ? AllInputs(op) : Values()) needed[input] = true;
  }
  return KeepOps(std::move(program), kept);
}

Program EliminateCommonSubexpressions(Program program,
                                      const std::function<bool(const Op&)>& may_merge) {
  const std::vector<bool> live_out = LiveOut(program);
  // A gradient stays a value of its own, so that the digest and --fetch find it.
  const auto must_stay = [&](ValueId value) {
    return live_out[value] || !program.values[value].gradient_of.empty();
  };
  Values replacement(program.values.size());
  std::iota(replacement.begin(), replacement.end(), 0);
  std::map<std::string, Values> first_results;
  std::vector<bool> kept;
  for (Op& op : program.ops) {
    kept.push_back(true);
    RenumberValues(op, [&](ValueId& value) { value = replacement[value]; });
    const Values outputs = Flatten(op.outputs);
    if (IsConditional(op) || op.def->random || HasSideEffect(op) ||
        std::ranges::any_of(outputs, must_stay) || !may_merge(op))
      continue;
    const auto [first, is_new] = first_results.try_emplace(SignatureOf(program, op), outputs);
    for (size_t i = 0; i < outputs.size(); ++i) replacement[outputs[i]] = first->second[i];
    kept.back() = is_new;
  }
  return KeepOps(std::move(program), kept);
}

}  // namespace shakedown
