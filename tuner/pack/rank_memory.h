// Works out the memory that the ranks of a parallel program will need, exactly as their trial will.

#pragma once

#include "runtime/execution_plan.h"
#include "tuner/pack/pack.h"
#include "tuner/parallel/parallelize.h"
#include "tuner/trial/fused_step.h"

namespace shakedown {

// A machine without the CUDA module can still plan for GPUs, taking every op to have a kernel that
// needs no workspace. `why_none` then says why.
KernelRegistry KernelsToPlanWith(const std::string& device, const OpRegistry& ops,
                                 std::string& why_none);

// Plans a step that is just long enough to fill the pipeline, repeat itself and drain. Further
// micro-batches take the same offsets (runtime/packing.h), so the result's `memory` is that of the
// whole step. `fused` is the main program of that pipeline rank.
ExecutionPlan PlanRank(const ParallelProgram& parallel, int pipeline_rank,
                       const FusedProgram& fused, const KernelRegistry& kernels);

// The arguments must outlive the result.
MemoryLimit LimitOf(const MemoryBudget& budget, const OpRegistry& ops);

// What counts against a device's memory. On the CPU that includes what is offloaded.
int64_t BytesOnDevice(const MemoryBreakdown& memory, const std::string& device);

}  // namespace shakedown
