// Counts what a fused step asks of a GPU, without one. A test holds the launches to the emulator's
// log.

#pragma once

#include "graph/program.h"

namespace shakedown {

struct StepCounts {
  // Kernel launches and library calls.
  int64_t launches = 0;
  // Read and written by all but matmuls, convolutions, attention and collectives.
  int64_t memory_bound_bytes = 0;
};

StepCounts CountOnGpu(const Program& step);

}  // namespace shakedown
