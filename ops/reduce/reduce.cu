#include "ops/reduce/reduce.h"

#include <limits>

#include "ops/common/cuda/any_tensor.cuh"
#include "ops/common/cuda/reduction.cuh"
#include "ops/elementwise/arithmetic.h"
#include "ops/reduce/family.h"

namespace shakedown::cuda {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

struct MaxReducer {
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

template <typename Reducer>
struct Scaled : Reducer {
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

template <typename Reducer>
Kernel ReductionKernel(Form form) {
  const auto bind = [form](const Binding& op) {
    const float share = static_cast<float>(op.Size("Out")) / static_cast<float>(op.Size("X"));
    const Scaled<Reducer> reducer{{}, {op, "Out"}, form.averages ? share : form.sign};
    return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
      return BindReduction(Gpu::Of(op), ReductionSteps(op),
                           ElementTerms<T>{op.Data<T>("X"), form.sign, form.squares}, reducer,
                           op.Workspace());
    });
  };
  return {bind, NoFloat64,
          [](const OpView& op) { return ReductionWorkspace<Reducer>(ReductionSteps(op)); }};
}

}  // namespace

void AddReductions(KernelRegistry& kernels) {
  kernels.Add("reduce_sum", ReductionKernel<SumReducer>({}));
  kernels.Add("reduce_mean", ReductionKernel<SumReducer>({.averages = true}));
  kernels.Add("mean", ReductionKernel<SumReducer>({.averages = true}));
  kernels.Add("squared_l2_norm", ReductionKernel<SumReducer>({.squares = true}));
  kernels.Add("reduce_max", ReductionKernel<MaxReducer>({}));
  kernels.Add("reduce_min", ReductionKernel<MaxReducer>({.sign = -1}));
}

}  // namespace shakedown::cuda
