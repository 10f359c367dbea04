// Says what fills a planned step's temporaries, task by task. It follows the memory planner's own
// buffers, so its peak is the plan's `live_bytes`.

#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "runtime/execution_plan.h"

namespace shakedown {

struct MemoryProfile {
  // The copies of weights are the cast and the gathered ones. Activations include the inputs and
  // the gradients of activations.
  enum Kind { kWeightCopies, kGradients, kActivations, kKinds };
  using Bytes = std::array<int64_t, kKinds>;

  // The fullest moment in each of up to a few hundred equal runs of tasks.
  std::vector<Bytes> over_step;
  Bytes at_peak{};
  // The first task during which the most bytes are alive, and its place in `over_step`.
  int peak_task = 0;
  int64_t peak_point = 0;
};

MemoryProfile ProfileMemory(const PlannedProgram& planned);

struct LiveValue {
  ValueId value = kNoValue;
  MemoryProfile::Kind kind = MemoryProfile::kActivations;
  // With its padding.
  int64_t bytes = 0;
};

// The temporaries that hold memory during a task. Of the values that share bytes, it gives the one
// that was written last.
std::vector<LiveValue> AliveDuring(const PlannedProgram& planned, int task);

}  // namespace shakedown
