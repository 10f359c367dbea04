#pragma once

#include "ops/conv/reference_kernels.h"
#include "ops/elementwise/reference_kernels.h"
#include "ops/index/reference_kernels.h"
#include "ops/loss/reference_kernels.h"
#include "ops/metric/reference_kernels.h"
#include "ops/random/reference_kernels.h"
#include "ops/recurrent/reference_kernels.h"
#include "ops/reduce/reference_kernels.h"
#include "ops/scan/reference_kernels.h"
#include "ops/shape/reference_kernels.h"
#include "ops/softmax/reference_kernels.h"

namespace shakedown {

// They come before a device's other kernels, so each refuses what one of those does faster. All are
// built in one file for each device, since nvcc takes long to start on a file.
template <typename Target>
void AddReferenceKernels(KernelRegistry& kernels) {
  AddResizeReferenceKernels<Target>(kernels);
  AddElementwiseReferenceKernels<Target>(kernels);
  AddIndexReferenceKernels<Target>(kernels);
  AddLossReferenceKernels<Target>(kernels);
  AddMetricReferenceKernels<Target>(kernels);
  AddRandomReferenceKernels<Target>(kernels);
  AddRecurrentReferenceKernels<Target>(kernels);
  AddReduceReferenceKernels<Target>(kernels);
  AddScanReferenceKernels<Target>(kernels);
  AddShapeReferenceKernels<Target>(kernels);
  AddSoftmaxReferenceKernels<Target>(kernels);
}

}  // namespace shakedown
