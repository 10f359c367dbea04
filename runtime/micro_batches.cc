#include "runtime/micro_batches.h"

#include <algorithm>
#include <charconv>
#include <unordered_map>

namespace shakedown {
namespace {

constexpr int kNoSuffix = -1;

struct SplitName {
  std::string_view plain;
  int micro_batch = kNoSuffix;
};

SplitName SplitSuffix(std::string_view name, int limit) {
  const size_t at = name.rfind(kMicroBatchSuffix);
  if (at == std::string_view::npos) return {name};
  const char* const end = name.data() + name.size();
  int number = kNoSuffix;
  const bool whole =
      std::from_chars(name.data() + at + kMicroBatchSuffix.size(), end, number).ptr == end;
  return whole && number >= 0 && number < limit ? SplitName{name.substr(0, at), number}
                                                : SplitName{name};
}

}  // namespace

MicroBatches FindMicroBatches(const Program& program, const std::vector<Task>& tasks) {
  MicroBatches found;
  std::vector<SplitName> names;
  names.reserve(program.values.size());
  for (const Value& value : program.values) {
    names.push_back(SplitSuffix(value.name, static_cast<int>(tasks.size())));
    found.count = std::max(found.count, names.back().micro_batch + 2);
  }
  if (found.count == 1) return found;

  std::unordered_map<std::string_view, ValueId> first_named;
  found.is_repeated.resize(names.size());
  for (ValueId value = 0; value < std::ssize(names); ++value) {
    found.original.push_back(first_named.try_emplace(names[value].plain, value).first->second);
    if (names[value].micro_batch != kNoSuffix) found.is_repeated[found.original.back()] = true;
  }

  // A task that writes no repeated value belongs with the task before it.
  int current = 0;
  bool past_backward = false;
  for (const Task& task : tasks) {
    const Role role = task.op == nullptr ? Role::kOptimize : task.op->role;
    if (past_backward && role == Role::kForward && found.steady_from == 0)
      found.steady_from = static_cast<int>(found.of_task.size());
    for (const ValueId value : Writes(task)) {
      if (!found.is_repeated[found.original[value]]) continue;
      current = names[value].micro_batch == kNoSuffix ? found.count - 1 : names[value].micro_batch;
      past_backward = past_backward || role == Role::kBackward;
    }
    if (!past_backward) found.in_flight = std::max(found.in_flight, current + 1);
    found.of_task.push_back(current);
  }
  // A stage whose parameters are all frozen has no backward pass, and keeps no activations.
  if (!past_backward) {
    found.in_flight = 1;
    found.steady_from =
        static_cast<int>(std::ranges::find(found.of_task, 1) - found.of_task.begin());
  }
  return found;
}

}  // namespace shakedown
