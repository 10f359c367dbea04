
#include "ops/optimizer/family.h"
#include "ops/optimizer/many_tensors.cuh"

namespace shakedown::cuda {
namespace {

template <typename T>
struct Sgd {
  static constexpr int kCount = kPack<T>;

  Sgd() = default;
  explicit Sgd(const Binding& op)
      : size(op.Size("Param")),
        skips(op.Data<bool>("SkipUpdate")),
        rate(op.Data("LearningRate")),
        grad(op.Data<T>("Grad")),
        param(op, "Param") {}

  __device__ auto Begin() const {
    return [this, step = *rate](auto at) {
      const auto g = at.Load(grad);
      const auto weight = at.Load(param.in);
      at.Store(param.out, [&](int i) { return weight[i] - step * g[i]; });
    };
  }

  template <int N>
  __device__ void Keep(At<N> at) const {
    param.Keep(at);
  }

  int64_t size;
  const bool* skips;
  const float* rate;
  const T* grad;
  Updated<T> param;
};

template <typename T>
struct Momentum : Sgd<T> {
  Momentum() = default;
  explicit Momentum(const Binding& op)
      : Sgd<T>(op),
        velocity(op, "Velocity"),
        mu(op.Float("mu")),
        decay(op.String("regularization_method").empty() ? 0 : op.Float("regularization_coeff")),
        nesterov(op.Bool("use_nesterov")) {}

  __device__ auto Begin() const {
    return [this, step = *this->rate](auto at) {
      const auto weight = at.Load(this->param.in);
      const auto raw = at.Load(this->grad);
      const auto old = at.Load(velocity.in);
      const auto g = at.Make([&](int i) { return raw[i] + decay * weight[i]; });
      const auto v = at.Make([&](int i) { return mu * old[i] + g[i]; });
      at.Store(velocity.out, [&](int i) { return v[i]; });
      at.Store(this->param.out,
               [&](int i) { return weight[i] - step * (nesterov ? mu * v[i] + g[i] : v[i]); });
    };
  }

  template <int N>
  __device__ void Keep(At<N> at) const {
    this->param.Keep(at);
    velocity.Keep(at);
  }

  Updated<float> velocity;
  float mu;
  float decay;
  bool nesterov;
};

}  // namespace

void AddSgd(KernelRegistry& kernels) {
  kernels.Add("sgd", OptimizerKernel<Sgd>());
  kernels.Add("momentum", OptimizerKernel<Momentum>());
}

}  // namespace shakedown::cuda
