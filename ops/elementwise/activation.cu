#include "ops/elementwise/activation.h"

#include "ops/common/cuda/map.cuh"
#include "ops/elementwise/family.h"

namespace shakedown::cuda {
namespace {

// What activation_functions-inl.h needs of a device.
#define ACTIVATION_FUNCTION __device__
using Vec = float;
__device__ Vec Splat(float number) { return number; }
__device__ bool IsLess(Vec a, Vec b) { return a < b; }
__device__ bool IsAtMost(Vec a, Vec b) { return a <= b; }
__device__ bool IsEqual(Vec a, Vec b) { return a == b; }
__device__ Vec Where(bool holds, Vec yes, Vec no) { return holds ? yes : no; }
__device__ Vec MulAdd(Vec a, Vec b, Vec c) { return a * b + c; }
__device__ Vec Abs(Vec x) { return fabsf(x); }
__device__ Vec CopySign(Vec size, Vec sign) { return copysignf(size, sign); }
__device__ Vec Sqrt(Vec x) { return sqrtf(x); }
__device__ Vec Rsqrt(Vec x) { return rsqrtf(x); }
__device__ Vec Exp(Vec x) { return expf(x); }
__device__ Vec Log(Vec x) { return logf(x); }
__device__ Vec Tanh(Vec x) { return tanhf(x); }
// The fast exponential and division are within a few units in the last place here, and keep these
// kernels bound by memory.
__device__ Vec Sigmoid(Vec x) { return __fdividef(1, 1 + __expf(-x)); }
__device__ Vec NormalDensity(Vec x) { return 0.39894228040F * __expf(-0.5F * x * x); }
__device__ Vec NormalDistribution(Vec x, Vec /*density*/) {
  return 0.5F * (1 + erff(x * 0.70710678119F));
}

#include "ops/elementwise/activation_functions-inl.h"

template <typename Function>
struct ActivationValue {
  Function function;
  __device__ float operator()(float x) const { return function.Value(x); }
};

template <typename T, typename Function>
struct ActivationGradient {
  Function function;
  const T* saved;
  const T* upstream;
  T* out;
  int64_t size;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(size, true, [&](auto at) {
      const auto forward = at.Load(saved);
      const auto gradient = at.Load(upstream);
      at.Store(out, [&](int i) { return gradient[i] * function.Derivative(forward[i]); });
    });
  }
};

template <typename Function>
Launch BindGradient(const Binding& op) {
  return VisitFloat(op.Type("X@GRAD").dtype, [&]<typename T>(T) {
    const ActivationGradient<T, Function> body{
        FunctionOf<Function>(op), op.Data<T>(op.def().inputs.front().name), op.Data<T>("Out@GRAD"),
        op.Data<T>("X@GRAD"), op.Size("X@GRAD")};
    return BindPacks<kPack<T>>(op, body, body.size);
  });
}

template <typename Function>
Launch BindValue(const Binding& op) {
  return BindMap(op, ActivationValue<Function>{FunctionOf<Function>(op)});
}

}  // namespace

void AddActivations(KernelRegistry& kernels) {
  ForEachActivation(
      [&]<typename Function>(const std::string& name, Function, ActivationFilter applies) {
        const auto supports = [applies](const OpView& op) { return NoFloat64(op) && applies(op); };
        kernels.Add(name, {BindValue<Function>, supports});
        kernels.Add(name + "_grad", {BindGradient<Function>, supports});
      });
}

}  // namespace shakedown::cuda
