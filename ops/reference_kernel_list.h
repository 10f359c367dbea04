// Lists the reference kernels of every family. They are registered before a device's other kernels,
// so each must refuse the ops that one of those runs faster. Only one source file per device
// includes this header, since nvcc takes long to start on a file.

#pragma once

#include "ops/attention/reference_kernels.h"
#include "ops/conv/reference_kernels.h"
#include "ops/detection/reference_kernels.h"
#include "ops/elementwise/reference_kernels.h"
#include "ops/index/reference_kernels.h"
#include "ops/loss/reference_kernels.h"
#include "ops/matmul/reference_kernels.h"
#include "ops/metric/reference_kernels.h"
#include "ops/norm/reference_kernels.h"
#include "ops/random/reference_kernels.h"
#include "ops/recurrent/reference_kernels.h"
#include "ops/reduce/reference_kernels.h"
#include "ops/scan/reference_kernels.h"
#include "ops/shape/reference_kernels.h"
#include "ops/softmax/reference_kernels.h"

namespace shakedown {

template <typename Target>
void AddReferenceKernels(KernelRegistry& kernels) {
  AddAttentionReferenceKernels<Target>(kernels);
  AddResizeReferenceKernels<Target>(kernels);
  AddDetectionReferenceKernels<Target>(kernels);
  AddElementwiseReferenceKernels<Target>(kernels);
  AddIndexReferenceKernels<Target>(kernels);
  AddLossReferenceKernels<Target>(kernels);
  AddMatmulReferenceKernels<Target>(kernels);
  AddMetricReferenceKernels<Target>(kernels);
  AddNormReferenceKernels<Target>(kernels);
  AddRandomReferenceKernels<Target>(kernels);
  AddRecurrentReferenceKernels<Target>(kernels);
  AddReduceReferenceKernels<Target>(kernels);
  AddScanReferenceKernels<Target>(kernels);
  AddShapeReferenceKernels<Target>(kernels);
  AddSoftmaxReferenceKernels<Target>(kernels);
}

}  // namespace shakedown
