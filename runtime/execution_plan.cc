#include "runtime/execution_plan.h"

#include <algorithm>

#include "base/strings.h"
#include "runtime/micro_batches.h"

namespace shakedown {
namespace {

PlannedProgram PlanProgram(Program program, const StateLayout& layout,
                           const KernelRegistry& kernels, bool in_place) {
  PlannedProgram planned;
  planned.program = std::move(program);
  planned.tasks = BuildTasks(planned.program);
  for (const Task& task : planned.tasks) {
    const Kernel*& kernel = planned.kernels.emplace_back();
    if (task.kind != Task::Kind::kKernel ||
        (Writes(task).empty() && !task.op->Is(Trait::kCollective)))
      continue;
    const OpView op(planned.program, *task.op);
    try {
      kernel = &kernels.Choose(op);
      const int64_t bytes = kernel->workspace ? kernel->workspace(op) : 0;
      planned.workspace_bytes = std::max(planned.workspace_bytes, RoundUp(bytes, kArenaAlignment));
    } catch (...) {
      throw CurrentError().In(Describe(planned.program, *task.op));
    }
  }
  planned.memory = PlanMemory(planned.program, planned.tasks, layout, in_place);
  return planned;
}

int64_t StorageOf(const PlannedProgram& planned, size_t task) {
  const Kernel* kernel = planned.kernels[task];
  if (kernel == nullptr || !kernel->storage) return 0;
  return RoundUp(kernel->storage({planned.program, *planned.tasks[task].op}), kArenaAlignment);
}

// Places the kernels' storage from `end` on, and moves that past it.
void PlaceStorage(PlannedProgram& planned, int64_t& end) {
  for (size_t i = 0; i < planned.tasks.size(); ++i) {
    const int64_t bytes = StorageOf(planned, i);
    planned.storage_offsets.push_back(bytes > 0 ? end : kNoOffset);
    end += bytes;
  }
}

}  // namespace

std::string Describe(const MemoryBreakdown& memory) {
  return fmt::format(
      "{} (parameters {}, other state {}, temporaries {}, workspace {}){}",
      FormatBytes(memory.total), FormatBytes(memory.parameters), FormatBytes(memory.other_state),
      FormatBytes(memory.temporaries), FormatBytes(memory.workspace),
      memory.on_host > 0 ? fmt::format(", and {} on the host", FormatBytes(memory.on_host)) : "");
}

ExecutionPlan PlanExecution(Program startup, Program main, const KernelRegistry& kernels,
                            bool in_place) {
  ExecutionPlan plan;
  plan.layout.end = RoundUp(sizeof(StepState), kArenaAlignment);
  plan.layout.Add(main);
  plan.layout.Add(startup);
  plan.startup = PlanProgram(std::move(startup), plan.layout, kernels, in_place);
  plan.main = PlanProgram(std::move(main), plan.layout, kernels, in_place);

  MemoryBreakdown& memory = plan.memory;
  for (const auto& [name, place] : plan.layout.places) {
    if (place.is_parameter && place.offset < kHostOffset)
      memory.parameters += RoundUp(place.type.bytes(), kArenaAlignment);
  }
  memory.on_host = plan.layout.host_bytes;
  memory.other_state = plan.layout.end - memory.parameters;
  for (const PlannedProgram* planned : {&plan.startup, &plan.main}) {
    memory.temporaries = std::max(memory.temporaries, planned->memory.temporary_bytes);
    memory.live_temporaries = std::max(memory.live_temporaries, planned->memory.live_bytes);
    memory.workspace = std::max(memory.workspace, planned->workspace_bytes);
  }
  memory.total = plan.layout.end + memory.temporaries + memory.workspace;
  PlaceStorage(plan.startup, memory.total);
  PlaceStorage(plan.main, memory.total);
  memory.workspace = memory.total - plan.layout.end - memory.temporaries;
  return plan;
}

int64_t StorageOfMicroBatch(const PlannedProgram& planned, int micro_batch) {
  const std::vector<int> of_task = FindMicroBatches(planned.program, planned.tasks).of_task;
  int64_t bytes = 0;
  for (size_t i = 0; i < of_task.size(); ++i) {
    if (of_task[i] == micro_batch) bytes += StorageOf(planned, i);
  }
  return bytes;
}

}  // namespace shakedown
