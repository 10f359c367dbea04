#include "tuner/pack/rank_memory.h"

#include "base/each_on_threads.h"
#include "ops/backend.h"
#include "ops/fusion/loop.h"
#include "ops/registries.h"
#include "runtime/host_limits.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// The most micro-batches that lie between a rank's oldest unfinished one and its newest.
int64_t SpanInFlight(const Schedule& schedule) {
  int64_t newest = 0;
  int64_t span = 0;
  for (const Action& action : schedule) {
    if (action.kind == Action::Kind::kForward) newest = std::max(newest, action.micro_batch);
    if (action.kind == Action::Kind::kBackward || action.kind == Action::Kind::kBackwardWeight)
      span = std::max(span, newest - action.micro_batch + 1);
  }
  return span;
}

}  // namespace

KernelRegistry KernelsToPlanWith(const std::string& device, const OpRegistry& ops,
                                 std::string& why_none) {
  if (device == "cpu") return CpuKernels();
  try {
    return CudaKernels();
  } catch (const Error& error) {
    why_none = error.what();
    KernelRegistry any("cuda");
    for (const auto& [name, def] : ops.all()) any.Add(name, {});
    any.Add(FusionDef(false).name, {});
    return any;
  }
}

ExecutionPlan PlanRank(const ParallelProgram& parallel, int pipeline_rank,
                       const FusedProgram& fused, const KernelRegistry& kernels) {
  const RankProgram& own = parallel.programs[pipeline_rank];
  const int64_t all = parallel.plan.micro_batches();
  const int64_t in_flight = SpanInFlight(own.schedule);
  const int64_t planned =
      std::min(all, RoundUp(2 * in_flight + 2, parallel.plan.micro_batches_per_round));
  const Schedule schedule =
      planned == all ? own.schedule : parallel.plan.schedules(planned)[pipeline_rank];
  ExecutionPlan plan = PlanExecution(own.startup, fused.Step(schedule), kernels);
  MemoryBreakdown& memory = plan.memory;
  if (planned < all) {
    const int64_t storage =
        (all - planned) * StorageOfMicroBatch(plan.main, static_cast<int>(in_flight));
    memory.workspace += storage;
    memory.total += storage;
  }
  return plan;
}

MemoryLimit LimitOf(const MemoryBudget& budget, const OpRegistry& ops) {
  if (budget.bytes == 0) return {};
  return {budget.bytes, [&](const ParallelProgram& parallel, const std::vector<int>& ranks) {
            std::string why_none;
            const KernelRegistry kernels = KernelsToPlanWith(budget.settings.device, ops, why_none);
            Ints bytes(ranks.size());
            EachOnThreads(ranks.size(), AvailableCores(), [&](size_t i) {
              SetThreadCount(static_cast<int>(std::max<int64_t>(budget.settings.threads, 1)));
              const FusedProgram fused(parallel.programs[ranks[i]].main, ops, budget.settings);
              bytes[i] = BytesOnDevice(PlanRank(parallel, ranks[i], fused, kernels).memory,
                                       budget.settings.device);
            });
            return bytes;
          }};
}

int64_t BytesOnDevice(const MemoryBreakdown& memory, const std::string& device) {
  return memory.total + (device == "cpu" ? memory.on_host : 0);
}

}  // namespace shakedown
