// Decides all that can be decided without a device: the tasks, kernels and arena offsets of the
// startup and main programs. A plan points into the KernelRegistry that it was made with, which
// must outlive it.

#pragma once

#include <cstdint>
#include <vector>

#include "runtime/kernel.h"
#include "runtime/memory_plan.h"

namespace shakedown {

// A program with its tasks, kernels and offsets. It can be moved, but not copied.
struct PlannedProgram {
  Program program;
  std::vector<Task> tasks;
  // By task; null where no kernel runs.
  std::vector<const Kernel*> kernels;
  MemoryPlan memory;
  // By task: where its kernel's storage is in the arena, or kNoOffset.
  std::vector<int64_t> storage_offsets;
  int64_t workspace_bytes = 0;
  // Whether one launch may do the work of several ops. It changes nothing in the plan.
  bool fuses = true;

  PlannedProgram() = default;
  PlannedProgram(PlannedProgram&&) = default;
  PlannedProgram& operator=(PlannedProgram&&) = default;
};

// The parts of the arena, in bytes. The first four add up to `total`.
struct MemoryBreakdown {
  int64_t parameters = 0;
  // Optimizer moments, counters, running statistics.
  int64_t other_state = 0;
  // Inputs, activations and gradients.
  int64_t temporaries = 0;
  // The kernels' scratch, and what some of them keep.
  int64_t workspace = 0;
  int64_t total = 0;
  // The lower bound for `temporaries`.
  int64_t live_temporaries = 0;
  // Variables that are kept on the host, outside the arena.
  int64_t on_host = 0;
  // Measured, not planned: what else is in use on the device, such as by its driver and libraries.
  int64_t outside_arena = 0;
};

// Such as "12.0 MiB (parameters 1.0 MiB, ...)".
std::string Describe(const MemoryBreakdown& memory);

// The arena holds, in order, the StepState and the clock, the persistable variables, the
// temporaries of whichever program is running, the workspace, and the kernels' storage.
struct ExecutionPlan {
  StateLayout layout;
  PlannedProgram startup;
  PlannedProgram main;
  MemoryBreakdown memory;
};

// The plan points into `kernels`. See PlanMemory for `in_place`.
ExecutionPlan PlanExecution(Program startup, Program main, const KernelRegistry& kernels,
                            bool in_place = true);

// The storage that the kernels of one micro-batch keep, such as a table of addresses.
int64_t StorageOfMicroBatch(const PlannedProgram& planned, int micro_batch);

}  // namespace shakedown
