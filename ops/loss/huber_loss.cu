#include "ops/loss/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

template <typename T>
struct HuberLoss {
  const T* x;
  const T* y;
  T* out;
  T* residual;
  float delta;
  int64_t size;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(size, true, [&](auto at) {
      const auto guess = at.Load(x);
      const auto target = at.Load(y);
      at.Store(residual, [&](int i) { return target[i] - guess[i]; });
      at.Store(out, [&](int i) {
        const float r = target[i] - guess[i];
        const float slope = fminf(fmaxf(r, -delta), delta);
        return slope * (r - slope / 2);
      });
    });
  }
};

Launch Bind(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const HuberLoss<T> body{op.Data<T>("X"),        op.Data<T>("Y"),   op.Data<T>("Out"),
                            op.Data<T>("Residual"), op.Float("delta"), op.Size("X")};
    return BindPacks<kPack<T>>(op, body, body.size);
  });
}

}  // namespace

void AddHuberLoss(KernelRegistry& kernels) { kernels.Add("huber_loss", {Bind, NoFloat64}); }

}  // namespace shakedown::cuda
