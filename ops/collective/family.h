// Registers the collectives (all-reduce, reduce, broadcast, all-gather, reduce-scatter, all-to-all
// and barrier), send_recv, take_part, sum_micro_batches and memcpy_h2d.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineCollectives(OpRegistry& ops);

void AddCollectiveKernels(KernelRegistry& kernels);

inline Family CollectiveFamily() { return {{DefineCollectives}, {}, {AddCollectiveKernels}}; }

namespace cuda {

inline KernelList CollectiveKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
