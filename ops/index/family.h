// Registers gather, index_select, gather_nd, take_along_axis, put_along_axis, where, tril_triu and
// the one-hot ops.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineGather(OpRegistry& ops);
void DefineAlongAxis(OpRegistry& ops);
void DefineMasks(OpRegistry& ops);

// Its kernels are reference kernels.
inline Family IndexFamily() { return {{DefineGather, DefineAlongAxis, DefineMasks}}; }

namespace cuda {

inline KernelList IndexKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
