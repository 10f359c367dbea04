#include "runtime/micro_batches.h"

#include <algorithm>

namespace shakedown {

MicroBatches FindMicroBatches(const Program& program, const std::vector<Task>& tasks) {
  MicroBatches found;
  for (const Value& value : program.values) {
    if (value.copy_of != kNoValue) found.count = std::max(found.count, value.micro_batch + 2);
  }
  if (found.count == 1) return found;

  found.is_repeated.resize(program.values.size());
  for (ValueId value = 0; value < std::ssize(program.values); ++value) {
    const ValueId original = program.values[value].copy_of;
    found.original.push_back(original == kNoValue ? value : original);
    if (original != kNoValue) found.is_repeated[original] = true;
  }

  // A task that writes no repeated value belongs with the task before it.
  int current = 0;
  int newest = 0;
  bool past_backward = false;
  for (const Task& task : tasks) {
    const Role role = task.op == nullptr ? Role::kOptimize : task.op->role;
    if (past_backward && role == Role::kForward && found.steady_from == 0)
      found.steady_from = static_cast<int>(found.of_task.size());
    for (const ValueId value : Writes(task)) {
      if (!found.is_repeated[found.original[value]]) continue;
      current =
          found.original[value] == value ? found.count - 1 : program.values[value].micro_batch;
      past_backward = past_backward || role == Role::kBackward;
      if (role != Role::kForward || task.op->Is(Trait::kSendRecv)) continue;
      found.interleaves = found.interleaves || current < newest;
      newest = std::max(newest, current);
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
