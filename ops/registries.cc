#include "ops/registries.h"

#include "ops/attention/family.h"
#include "ops/collective/family.h"
#include "ops/constant/family.h"
#include "ops/conv/family.h"
#include "ops/detection/family.h"
#include "ops/elementwise/family.h"
#include "ops/embedding/family.h"
#include "ops/fusion/family.h"
#include "ops/index/family.h"
#include "ops/loss/family.h"
#include "ops/matmul/family.h"
#include "ops/metric/family.h"
#include "ops/norm/family.h"
#include "ops/optimizer/family.h"
#include "ops/random/family.h"
#include "ops/reader/family.h"
#include "ops/recurrent/family.h"
#include "ops/reduce/family.h"
#include "ops/reference_kernels.h"
#include "ops/scan/family.h"
#include "ops/shape/family.h"
#include "ops/softmax/family.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/cpu/upcast_kernels.h"

namespace shakedown {
namespace {

std::vector<Family> Families() {
  return {AttentionFamily(), CollectiveFamily(),  ConstantFamily(),  ConvFamily(),
          DetectionFamily(), ElementwiseFamily(), EmbeddingFamily(), FusionFamily(),
          IndexFamily(),     LossFamily(),        MetricFamily(),    NormFamily(),
          OptimizerFamily(), MatmulFamily(),      RandomFamily(),    ReaderFamily(),
          RecurrentFamily(), ReduceFamily(),      ScanFamily(),      ShapeFamily(),
          SoftmaxFamily()};
}

}  // namespace

OpRegistry AllOps() {
  OpRegistry ops;
  for (const Family& family : Families()) {
    for (const auto define : family.definitions) define(ops);
  }
  return ops;
}

KernelRegistry CpuKernels() {
  FollowOneDnnsInstructionSet();
  KernelRegistry kernels("cpu");
  AddReferenceKernelsCpu(kernels);
  for (const Family& family : Families()) {
    for (const auto add : family.cpu_kernels) add(kernels);
  }
  AddUpcastKernels(kernels);
  AddPortableKernels(kernels);
  return kernels;
}

void AddPortableKernels(KernelRegistry& kernels) {
  for (const Family& family : Families()) {
    for (const auto add : family.portable_kernels) add(kernels);
  }
}

}  // namespace shakedown
