#include "tuner/parallel/prefetch.h"

#include <algorithm>

namespace shakedown {
namespace {

// Marks the ops that only copy, cast or gather variables.
std::vector<bool> UnshardingOps(const Program& program) {
  std::vector<bool> stored(program.values.size());
  for (const State& state : program.state) {
    if (state.in != kNoValue) stored[state.in] = true;
  }
  std::vector<bool> unsharding;
  for (const Op& op : program.ops) {
    const bool moves =
        op.role != Role::kOptimize &&
        (op.Is(Trait::kHostToDevice) || op.Is(Trait::kCast) || op.Is(Trait::kAllGather));
    unsharding.push_back(
        moves && std::ranges::all_of(op.inputs[0], [&](ValueId input) { return stored[input]; }));
    for (const ValueId output : Flatten(op.outputs)) stored[output] = unsharding.back();
  }
  return unsharding;
}

}  // namespace

Program Prefetch(Program program) {
  const std::vector<bool> unsharding = UnshardingOps(program);
  std::vector<Op>& ops = program.ops;
  const auto at = [&](size_t index) { return ops.begin() + static_cast<ptrdiff_t>(index); };
  const auto same_section = [&](size_t a, size_t b) {
    return ops[a].role == ops[b].role && ops[a].stage == ops[b].stage;
  };
  // The first user of the previous chunk.
  std::optional<size_t> place;
  std::pair<Role, int> section;
  for (size_t begin = 0; begin < ops.size(); ++begin) {
    if (!unsharding[begin]) continue;
    size_t end = begin;
    while (end < ops.size() && unsharding[end] && same_section(begin, end)) ++end;
    const bool only_casts =
        std::all_of(at(begin), at(end), [](const Op& op) { return op.Is(Trait::kCast); });
    const auto before = std::exchange(section, {ops[begin].role, ops[begin].stage});
    if (place && before == section && !only_casts) std::rotate(at(*place), at(begin), at(end));
    place = end;
    begin = end - 1;
  }
  return program;
}

}  // namespace shakedown
