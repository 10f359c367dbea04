#include "ops/random/dropout.h"

#include "ops/random/family.h"
#include "ops/random/stream.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// Dropped elements are multiplied by zero, not replaced, so that a NaN is never hidden.
template <typename T>
struct Dropout {
  DropoutRule rule;
  RandomStream stream;
  const T* x;
  T* out;
  uint8_t* mask;
  int64_t size;

  constexpr bool packed() const { return stream.run() == size || stream.run() % kPack<T> == 0; }

  __device__ void operator()() const {
    const RandomKey key = stream.Key();
    ForPacks<kPack<T>>(size, packed(), [&](auto at) {
      const int64_t first = stream.Global(at.index);
      const auto values = at.Load(x);
      const auto kept = at.Make(
          [&](int i) { return rule.chance == 0 || UnitDraw(key, first + i) >= rule.chance; });
      at.Store(mask, [&](int i) { return kept[i]; });
      at.Store(out, [&](int i) { return values[i] * (kept[i] ? rule.factor : 0); });
    });
  }
};

template <typename T>
struct DropoutGradient {
  float factor;
  const T* upstream;
  const uint8_t* mask;
  T* out;
  int64_t size;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(size, true, [&](auto at) {
      const auto gradient = at.Load(upstream);
      const auto kept = at.Load(mask);
      at.Store(out, [&](int i) { return gradient[i] * (kept[i] * factor); });
    });
  }
};

Launch BindDropout(const Binding& op) {
  const RandomStream stream(op, op.Bool("fix_seed") ? op.Int("seed") : 0);
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const Dropout<T> body{DropoutRule::Of(op),      stream,      op.Data<T>("X"), op.Data<T>("Out"),
                          op.Data<uint8_t>("Mask"), op.Size("X")};
    return BindPacks<kPack<T>>(op, body, body.size, body.packed());
  });
}

Launch BindDropoutGrad(const Binding& op) {
  return VisitFloat(op.Type("X@GRAD").dtype, [&]<typename T>(T) {
    const DropoutGradient<T> body{DropoutRule::Of(op).factor, op.Data<T>("Out@GRAD"),
                                  op.Data<uint8_t>("Mask"), op.Data<T>("X@GRAD"), op.Size("Mask")};
    return BindPacks<kPack<T>>(op, body, body.size);
  });
}

}  // namespace

void AddDropout(KernelRegistry& kernels) {
  kernels.Add("dropout", {BindDropout, NoFloat64});
  kernels.Add("dropout_grad", {BindDropoutGrad, NoFloat64});
}

}  // namespace shakedown::cuda
