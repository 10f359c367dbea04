#pragma once

#include "runtime/kernel.h"

namespace shakedown {

// The kernels of ops/formula_list.h.
void AddFormulasCpu(KernelRegistry& kernels);

namespace cuda {

void AddFormulasGpu(KernelRegistry& kernels);

}  // namespace cuda
}  // namespace shakedown
