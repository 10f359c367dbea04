// Says what fills a planned step's temporaries, op by op.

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

  // The fullest moment in each of up to a few hundred equal runs of ops.
  std::vector<Bytes> over_step;
  Bytes at_peak{};
};

MemoryProfile ProfileMemory(const PlannedProgram& planned);

}  // namespace shakedown
