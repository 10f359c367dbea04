#pragma once

#include "graph/program.h"

namespace shakedown {

// Prefetches each FSDP all-gather, and each copy of offloaded parameters, one chunk ahead. It then
// overlaps the ops that use the chunk before it.
Program Prefetch(Program program);

}  // namespace shakedown
