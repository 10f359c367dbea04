#pragma once

#include "ops/conv/formulas.h"
#include "ops/elementwise/formulas.h"
#include "ops/index/formulas.h"
#include "ops/loss/formulas.h"
#include "ops/metric/formulas.h"
#include "ops/random/formulas.h"
#include "ops/recurrent/formulas.h"
#include "ops/reduce/formulas.h"
#include "ops/scan/formulas.h"
#include "ops/shape/formulas.h"
#include "ops/softmax/formulas.h"

namespace shakedown {

// They come before a device's other kernels, so each refuses what one of those does faster. All are
// built in one file for each device, since nvcc takes long to start on a file.
template <typename Target>
void AddFormulas(KernelRegistry& kernels) {
  AddResizeFormulas<Target>(kernels);
  AddElementwiseFormulas<Target>(kernels);
  AddIndexFormulas<Target>(kernels);
  AddLossFormulas<Target>(kernels);
  AddMetricFormulas<Target>(kernels);
  AddRandomFormulas<Target>(kernels);
  AddRecurrentFormulas<Target>(kernels);
  AddReduceFormulas<Target>(kernels);
  AddScanFormulas<Target>(kernels);
  AddShapeFormulas<Target>(kernels);
  AddSoftmaxFormulas<Target>(kernels);
}

}  // namespace shakedown
