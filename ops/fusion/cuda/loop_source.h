// Writes the CUDA source of a fused loop. Sizes, constants and addresses are arguments, so all the
// layers of a model, and most shapes, share one compiled kernel.

#pragma once

#include "ops/fusion/loop.h"
#include "runtime/cuda/runtime_kernel.h"

namespace shakedown::cuda {

// Where a loop's data is. Any of it may be null where only the source is wanted.
struct LoopAddresses {
  // By node.
  std::vector<const void*> tensors;
  const void* workspace = nullptr;
  // For a loop that draws: the StepState, the op's `random_id`, and the global index of element 0.
  const void* step_state = nullptr;
  int64_t random_id = 0;
  int64_t first_draw = 0;
};

// The loop's kernel and, if it sums columns, a second that adds up the blocks' partial sums. The
// grid depends on the shape alone and nothing is atomic, so every run gives the same bits.
std::vector<KernelSource> KernelsOf(const Loop& loop, const LoopAddresses& addresses);

int64_t LoopWorkspace(const Loop& loop);

}  // namespace shakedown::cuda
