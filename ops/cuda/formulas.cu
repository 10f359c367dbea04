#include "ops/common/cuda/any_tensor.cuh"
#include "ops/formula_kernels.h"
#include "ops/formula_list.h"

namespace shakedown::cuda {
namespace {

template <typename Formula>
struct AnyFormula {
  Formula formula;

  __device__ void operator()() const { ForEach(formula.items, formula); }
};

// Runs formulas on the GPU, a thread for each item.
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

  template <typename Formula>
  static Launch Bind(const Binding& op, const Formula& formula) {
    return BindThreads(Gpu::Of(op), AnyFormula<Formula>{formula}, formula.items);
  }
};

}  // namespace

void AddFormulasGpu(KernelRegistry& kernels) { AddFormulas<OnGpu>(kernels); }

}  // namespace shakedown::cuda
