#include "runtime/memory_profile.h"

#include <algorithm>
#include <numeric>

namespace shakedown {
namespace {

constexpr int64_t kMostProfilePoints = 400;

// By value. A gradient is what the optimizer reads, and whatever is summed, cast or sent to give
// that.
std::vector<MemoryProfile::Kind> KindsOfValues(const PlannedProgram& planned) {
  const Program& program = planned.program;
  std::vector kinds(program.values.size(), MemoryProfile::kActivations);
  for (const State& state : program.state) {
    if (state.in != kNoValue) kinds[state.in] = MemoryProfile::kWeightCopies;
  }
  for (const Op& op : program.ops) {
    const Values inputs = DataInputs(op);
    const bool copies = !inputs.empty() && std::ranges::all_of(inputs, [&](ValueId input) {
      return kinds[input] == MemoryProfile::kWeightCopies;
    });
    for (const ValueId output : Flatten(op.outputs)) {
      if (copies || op.role == Role::kOptimize)
        kinds[output] = copies ? MemoryProfile::kWeightCopies : MemoryProfile::kGradients;
    }
  }
  const std::vector<int64_t>& offsets = planned.memory.offsets;
  for (auto op = program.ops.rbegin(); op != program.ops.rend(); ++op) {
    const bool passes_on = !op->Is(Trait::kContraction) &&
                           (op->def->view || op->Is(Trait::kCollective) || op->Is(Trait::kCast));
    const Values outputs = Flatten(op->outputs);
    for (const ValueId input : DataInputs(*op)) {
      const bool becomes_gradient = std::ranges::any_of(outputs, [&](ValueId output) {
        return kinds[output] == MemoryProfile::kGradients &&
               (passes_on || offsets[output] == offsets[input]);
      });
      if (kinds[input] == MemoryProfile::kActivations &&
          (op->role == Role::kOptimize || becomes_gradient))
        kinds[input] = MemoryProfile::kGradients;
    }
  }
  return kinds;
}

int64_t SumOfKinds(const MemoryProfile::Bytes& bytes) {
  return std::reduce(bytes.begin(), bytes.end());
}

// Follows, task by task, which value each of the plan's buffers holds.
class BufferContents {
 public:
  explicit BufferContents(const PlannedProgram& planned)
      : planned_(planned),
        kinds_(KindsOfValues(planned)),
        held_(planned.memory.buffers.size(), kNoValue),
        freed_before_(planned.tasks.size() + 2) {
    for (int buffer = 0; buffer < std::ssize(held_); ++buffer)
      freed_before_[planned.memory.buffers[buffer].last + 1].push_back(buffer);
    for (const ValueId feed : planned.program.feeds) Hold(planned.memory.buffer_of[feed], feed);
  }

  // Tasks must be entered in order.
  void Enter(int task) {
    for (const int buffer : freed_before_[task]) Hold(buffer, kNoValue);
    for (const ValueId value : Writes(planned_.tasks[task]))
      Hold(planned_.memory.buffer_of[value], value);
  }

  const MemoryProfile::Bytes& bytes() const { return bytes_; }

  std::vector<LiveValue> Alive() const {
    std::vector<LiveValue> alive;
    for (size_t buffer = 0; buffer < held_.size(); ++buffer) {
      const ValueId value = held_[buffer];
      if (value != kNoValue)
        alive.push_back({value, kinds_[value], planned_.memory.buffers[buffer].bytes});
    }
    return alive;
  }

 private:
  void Hold(int buffer, ValueId value) {
    if (buffer == MemoryPlan::kNoBuffer) return;
    const int64_t bytes = planned_.memory.buffers[buffer].bytes;
    if (held_[buffer] != kNoValue) bytes_[kinds_[held_[buffer]]] -= bytes;
    held_[buffer] = value;
    if (value != kNoValue) bytes_[kinds_[value]] += bytes;
  }

  const PlannedProgram& planned_;
  std::vector<MemoryProfile::Kind> kinds_;
  // By buffer.
  std::vector<ValueId> held_;
  // By task.
  std::vector<std::vector<int>> freed_before_;
  MemoryProfile::Bytes bytes_{};
};

}  // namespace

MemoryProfile ProfileMemory(const PlannedProgram& planned) {
  // The write-backs at the end of the step take no memory, and most of them run nothing.
  const int64_t tasks =
      std::ranges::find(planned.tasks, Task::Kind::kWriteBack, &Task::kind) - planned.tasks.begin();
  const int64_t run = CeilDiv(tasks, kMostProfilePoints);
  BufferContents contents(planned);
  MemoryProfile profile;
  for (int task = 0; task < tasks; ++task) {
    contents.Enter(task);
    const MemoryProfile::Bytes& alive = contents.bytes();
    if (task % run == 0) profile.over_step.emplace_back();
    profile.over_step.back() = std::ranges::max(profile.over_step.back(), alive, {}, SumOfKinds);
    if (SumOfKinds(alive) <= SumOfKinds(profile.at_peak)) continue;
    profile.at_peak = alive;
    profile.peak_task = task;
    profile.peak_point = std::ssize(profile.over_step) - 1;
  }
  return profile;
}

std::vector<LiveValue> AliveDuring(const PlannedProgram& planned, int task) {
  BufferContents contents(planned);
  for (int next = 0; next <= task && next < std::ssize(planned.tasks); ++next) contents.Enter(next);
  return contents.Alive();
}

}  // namespace shakedown
