#include "ops/reduce/reduce.h"

#include <limits>

#include "ops/common/cuda/any_tensor.cuh"
#include "ops/common/cuda/reduction.cuh"
#include "ops/elementwise/arithmetic.h"
#include "ops/reduce/family.h"

namespace shakedown::cuda {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct MaxFold {
  using State = float;
  __device__ static State Identity() { return -kInfinity; }
  __device__ static State Combine(State a, State b) { return Larger(a, b); }
};

template <typename T>
struct ElementTerms {
  static constexpr int kCount = kPack<T>;
  const T* x;
  float sign;
  bool squares;

  template <int N>
  __device__ auto operator()(At<N> at) const {
    const auto values = at.Load(x);
    return at.Make([&](int i) { return values[i] * (squares ? values[i] : sign); });
  }
};

template <typename Fold>
struct Scaled : Fold {
  AnyTensor out;
  float factor;

  __device__ void Finish(int64_t index, float total) const { out.Set(index, total * factor); }
};

struct Form {
  // Applied before and after, so that the maximum's kernel finds minima too.
  float sign = 1;
  bool squares = false;
  bool averages = false;
};

template <typename Fold>
Kernel ReductionKernel(Form form) {
  const auto bind = [form](const Binding& op) {
    const float share = static_cast<float>(op.Size("Out")) / static_cast<float>(op.Size("X"));
    const Scaled<Fold> fold{{}, {op, "Out"}, form.averages ? share : form.sign};
    return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
      return BindReduction(Gpu::Of(op), ReductionSteps(op),
                           ElementTerms<T>{op.Data<T>("X"), form.sign, form.squares}, fold,
                           op.Workspace());
    });
  };
  return {bind, NoFloat64,
          [](const OpView& op) { return ReductionWorkspace<Fold>(ReductionSteps(op)); }};
}

}  // namespace

void AddReductions(KernelRegistry& kernels) {
  kernels.Add("reduce_sum", ReductionKernel<SumFold>({}));
  kernels.Add("reduce_mean", ReductionKernel<SumFold>({.averages = true}));
  kernels.Add("mean", ReductionKernel<SumFold>({.averages = true}));
  kernels.Add("squared_l2_norm", ReductionKernel<SumFold>({.squares = true}));
  kernels.Add("reduce_max", ReductionKernel<MaxFold>({}));
  kernels.Add("reduce_min", ReductionKernel<MaxFold>({.sign = -1}));
}

}  // namespace shakedown::cuda
