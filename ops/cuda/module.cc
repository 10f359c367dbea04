
#include "comm/nccl/nccl_group.h"
#include "ops/attention/family.h"
#include "ops/backend.h"
#include "ops/collective/family.h"
#include "ops/constant/family.h"
#include "ops/conv/family.h"
#include "ops/cudnn/cudnn_version.h"
#include "ops/elementwise/family.h"
#include "ops/embedding/family.h"
#include "ops/fusion/family.h"
#include "ops/index/family.h"
#include "ops/loss/family.h"
#include "ops/matmul/cuda/cublas_lt.h"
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
#include "runtime/cuda/runtime_kernel.h"

namespace shakedown::cuda {
namespace {

KernelRegistry AllKernels() {
  KernelRegistry kernels("cuda");
  AddReferenceKernelsGpu(kernels);
  for (const KernelList& family :
       {AttentionKernels(),   CollectiveKernels(), ConstantKernels(), ConvKernels(),
        ElementwiseKernels(), EmbeddingKernels(),  FusionKernels(),   IndexKernels(),
        LossKernels(),        MetricKernels(),     NormKernels(),     OptimizerKernels(),
        MatmulKernels(),      RandomKernels(),     ReaderKernels(),   RecurrentKernels(),
        ReduceKernels(),      ScanKernels(),       ShapeKernels(),    SoftmaxKernels()}) {
    for (const auto add : family) add(kernels);
  }
  return kernels;
}

Backend Open(const GpuOptions& options) {
  auto owned = std::make_unique<Gpu>(options);
  Gpu* const gpu = owned.get();
  return {std::move(owned), AllKernels(),
          [gpu](const std::string& key, int index, int size, Store& store) {
            return JoinNcclGroup(*gpu, key, index, size, store);
          }};
}

std::string VersionFrom(cudaError_t (*ask)(int*)) {
  int version = 0;
  Check(ask(&version), "asking for its version");
  return fmt::format("{}.{}", version / 1000, version % 1000 / 10);
}

Libraries Versions() {
  return {{"CUDA driver", VersionFrom(cudaDriverGetVersion)},
          {"CUDA runtime", VersionFrom(cudaRuntimeGetVersion)},
          {"cuBLASLt", CublasVersion()},
          {"NVRTC", NvrtcVersion()},
          {"cuDNN", CudnnVersion()},
          {"NCCL", NcclVersion()}};
}

}  // namespace

extern "C" const CudaModule* ShakedownCudaModule() {
  static constexpr CudaModule kModule{SHAKEDOWN_VERSION, Open, Gpu::List, Versions, AllKernels};
  return &kModule;
}

}  // namespace shakedown::cuda
