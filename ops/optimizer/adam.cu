
#include "ops/optimizer/family.h"
#include "ops/optimizer/many_tensors.cuh"

namespace shakedown::cuda {
namespace {

// One pass over the parameter, its gradient and both moments.
template <typename T>
struct Adam {
  static constexpr int kCount = kPack<T>;

  Adam() = default;
  explicit Adam(const Binding& op)
      : size(op.Size("Param")),
        skips(op.Data<bool>("SkipUpdate")),
        rate(op.Data("LearningRate")),
        grad(op.Data<T>("Grad")),
        param(op, "Param"),
        first(op, "Moment1"),
        second(op, "Moment2"),
        power1(op, "Beta1Pow"),
        power2(op, "Beta2Pow"),
        beta1(op.Float("beta1")),
        beta2(op.Float("beta2")),
        epsilon(op.Float("epsilon")),
        decay(op.def().name == "adamw" && op.Bool("with_decay") ? op.Float("coeff") : 0) {}

  __device__ auto Begin() const {
    const float root = sqrtf(1 - *power2.in);
    return [this, step = *rate * root / (1 - *power1.in), kept = 1 - *rate * decay,
            least = epsilon * root](auto at) {
      const auto g = at.Load(grad);
      const auto weight = at.Load(param.in);
      const auto old_m = at.Load(first.in);
      const auto old_v = at.Load(second.in);
      const auto m = at.Make([&](int i) { return beta1 * old_m[i] + (1 - beta1) * g[i]; });
      const auto v = at.Make([&](int i) { return beta2 * old_v[i] + (1 - beta2) * g[i] * g[i]; });
      at.Store(param.out,
               [&](int i) { return weight[i] * kept - step * (m[i] / (sqrtf(v[i]) + least)); });
      at.Store(first.out, [&](int i) { return m[i]; });
      at.Store(second.out, [&](int i) { return v[i]; });
    };
  }

  template <int N>
  __device__ void Keep(At<N> at) const {
    param.Keep(at);
    first.Keep(at);
    second.Keep(at);
  }

  __device__ void End() const {
    const bool skipped = skips != nullptr && *skips;
    *power1.out = *power1.in * (skipped ? 1 : beta1);
    *power2.out = *power2.in * (skipped ? 1 : beta2);
  }

  int64_t size;
  const bool* skips;
  const float* rate;
  const T* grad;
  Updated<T> param;
  Updated<float> first;
  Updated<float> second;
  Updated<float> power1;
  Updated<float> power2;
  float beta1;
  float beta2;
  float epsilon;
  float decay;
};

}  // namespace

void AddAdam(KernelRegistry& kernels) {
  for (const char* name : {"adam", "adamw"}) kernels.Add(name, OptimizerKernel<Adam>());
}

}  // namespace shakedown::cuda
