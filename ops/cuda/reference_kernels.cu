#include "ops/common/cuda/any_tensor.cuh"
#include "ops/reference_kernel_list.h"
#include "ops/reference_kernels.h"

namespace shakedown::cuda {
namespace {

template <typename Body>
struct AnyReferenceKernel {
  Body body;

  __device__ void operator()() const { ForEach(body.items, body); }
};

// Runs reference kernels on the GPU, a thread for each item.
struct OnGpu {
  struct Tensor : AnyTensor {
    Tensor(const Binding& op, std::string_view slot, int index)
        : AnyTensor(op, op.Has(slot) ? slot : op.def().outputs[0].name) {
      data = op.Data<std::byte>(slot, index);
    }
  };

  struct IndexFault {
    IndexFault(const Binding& op, std::string_view slot)
        : site(Gpu::Of(op).AddFaultSite(op, [name = op.NameOf(slot)](const Fault& fault) {
            return IndexError(name, fault.element, fault.value);
          })) {}

    __device__ void Report(int64_t element, int64_t index) const {
      cuda::Report(site, element, index);
    }

    FaultSite site;
  };

  __device__ static double Dot(const Tensor& a, int64_t a_first, const Tensor& b, int64_t b_first,
                               int64_t count) {
    float total = 0;
    for (int64_t i = 0; i < count; ++i)
      total += a.Get<float>(a_first + i) * b.Get<float>(b_first + i);
    return total;
  }

  static bool Takes(const OpView& op) { return AllNativeOrHalf(op); }

  template <typename Body>
  static Launch Bind(const Binding& op, const Body& body) {
    return BindThreads(Gpu::Of(op), AnyReferenceKernel<Body>{body}, body.items);
  }
};

}  // namespace

void AddReferenceKernelsGpu(KernelRegistry& kernels) { AddReferenceKernels<OnGpu>(kernels); }

}  // namespace shakedown::cuda
