#include "ops/elementwise/scale.h"

#include "ops/common/cuda/any_tensor.cuh"
#include "ops/common/cuda/map.cuh"
#include "ops/elementwise/arithmetic.h"
#include "ops/elementwise/family.h"

namespace shakedown::cuda {
namespace {

template <typename Number>
struct Affine {
  Number before;
  Number scale;
  Number after;

  __device__ Number operator()(Number x) const {
    return static_cast<Number>((Wrapping(x) + Wrapping(before)) * Wrapping(scale) +
                               Wrapping(after));
  }
};

template <typename Number>
struct AnyAffine {
  Affine<Number> function;
  AnyTensor x;
  AnyTensor out;
  int64_t size;

  __device__ void operator()() const {
    ForEach(size, [&](int64_t i) { out.Set(i, function(x.Get<Number>(i))); });
  }
};

// As in Paddle, the coefficients first become a T.
template <typename Number, typename T>
Affine<Number> AffineOf(const OpView& op) {
  const ScaleRule rule = ScaleRule::Of(op);
  const auto converted = [](double number) {
    return static_cast<Number>(ConvertNumber<T>(number));
  };
  return {converted(rule.before), converted(rule.scale), converted(rule.after)};
}

Launch BindFloatScale(const Binding& op) { return BindMap(op, AffineOf<float, float>(op)); }

Launch BindAnyScale(const Binding& op) {
  return VisitDType(op.Type("X").dtype, [&]<typename T>(T) {
    using Number = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    const AnyAffine<Number> body{AffineOf<Number, T>(op), {op, "X"}, {op, "Out"}, op.Size("X")};
    return BindThreads(Gpu::Of(op), body, body.size);
  });
}

}  // namespace

void AddScale(KernelRegistry& kernels) {
  for (const char* name : {"scale", "increment"}) {
    kernels.Add(name, {BindFloatScale, OnlyFloats});
    kernels.Add(name, {BindAnyScale, AllNative});
  }
}

}  // namespace shakedown::cuda
