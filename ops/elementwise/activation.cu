#include "ops/elementwise/activation.h"

#include "ops/common/cuda/map.cuh"
#include "ops/elementwise/family.h"

namespace shakedown::cuda {
namespace {

// Each activation gives its value, and its derivative from the tensor that its definition saves.

// The fast exponential and division are within a few units in the last place here, and keep these
// kernels bound by memory.
__device__ float Sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

struct Relu {
  __device__ float operator()(float x) const { return x < 0 ? 0 : x; }
  __device__ static float Derivative(float out) { return out > 0 ? 1 : 0; }
};

struct ErfGelu {
  __device__ static float Gate(float x) { return 0.5F * (1 + erff(x * 0.70710678119F)); }
  __device__ float operator()(float x) const { return x * Gate(x); }
  __device__ static float Derivative(float x) {
    return Gate(x) + x * 0.39894228040F * __expf(-0.5F * x * x);
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
struct TanhGelu {
  static constexpr float kLinear = 1.5957691216F;
  static constexpr float kCubic = kLinear * 0.044715F;

  __device__ static float Gate(float x) { return Sigmoid(x * (kLinear + kCubic * x * x)); }
  __device__ float operator()(float x) const { return x * Gate(x); }
  __device__ static float Derivative(float x) {
    const float gate = Gate(x);
    return gate + x * gate * (1 - gate) * (kLinear + 3 * kCubic * x * x);
  }
};

struct HardSwish {
  __device__ float operator()(float x) const { return x * fminf(fmaxf(x + 3, 0), 6) * (1.0F / 6); }
  __device__ static float Derivative(float x) { return x <= -3 ? 0 : x >= 3 ? 1 : x / 3 + 0.5F; }
};

struct SigmoidActivation {
  __device__ float operator()(float x) const { return Sigmoid(x); }
  __device__ static float Derivative(float out) { return out * (1 - out); }
};

struct HyperbolicTangent {
  __device__ float operator()(float x) const { return tanhf(x); }
  __device__ static float Derivative(float out) { return 1 - out * out; }
};

struct Absolute {
  __device__ float operator()(float x) const { return fabsf(x); }
  __device__ static float Derivative(float x) { return x == 0 ? 0 : copysignf(1, x); }
};

struct Square {
  __device__ float operator()(float x) const { return x * x; }
  __device__ static float Derivative(float x) { return x + x; }
};

struct Sqrt {
  __device__ float operator()(float x) const { return sqrtf(x); }
  __device__ static float Derivative(float out) { return 0.5F / out; }
};

struct Rsqrt {
  __device__ float operator()(float x) const { return rsqrtf(x); }
  __device__ static float Derivative(float out) { return -0.5F * out * out * out; }
};

struct Exponential {
  __device__ float operator()(float x) const { return expf(x); }
  __device__ static float Derivative(float out) { return out; }
};

struct Logarithm {
  __device__ float operator()(float x) const { return logf(x); }
  __device__ static float Derivative(float x) { return 1 / x; }
};

struct Clamp : ClampRule {
  static Clamp Of(const OpView& op) { return {ClampRule::Of(op)}; }
  __device__ float operator()(float x) const {
    const float line = x * slope + offset;
    return line < low ? low : line > high ? high : line;
  }
  __device__ float Derivative(float saved) const { return saved > low && saved < high ? slope : 0; }
};

struct LeakyRelu {
  float alpha;

  static LeakyRelu Of(const OpView& op) { return {op.Float("alpha")}; }
  __device__ float operator()(float x) const { return x * Derivative(x); }
  __device__ float Derivative(float x) const { return x < 0 ? alpha : 1; }
};

struct Swish {
  float beta;

  static Swish Of(const OpView& op) { return {SwishBeta(op)}; }
  __device__ float operator()(float x) const { return x * Sigmoid(beta * x); }
  __device__ float Derivative(float x) const {
    const float gate = Sigmoid(beta * x);
    return gate + beta * x * gate * (1 - gate);
  }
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
void Add(KernelRegistry& kernels, const std::string& name,
         const std::function<bool(const OpView&)>& supports = NoFloat64) {
  kernels.Add(name,
              {[](const Binding& op) { return BindMap(op, FunctionOf<Function>(op)); }, supports});
  kernels.Add(name + "_grad", {BindGradient<Function>, supports});
}

}  // namespace

void AddActivations(KernelRegistry& kernels) {
  Add<Relu>(kernels, "relu");
  Add<TanhGelu>(kernels, "gelu",
                [](const OpView& op) { return NoFloat64(op) && op.Bool("approximate"); });
  Add<ErfGelu>(kernels, "gelu");
  Add<HardSwish>(kernels, "hard_swish");
  Add<SigmoidActivation>(kernels, "sigmoid");
  Add<HyperbolicTangent>(kernels, "tanh");
  Add<Absolute>(kernels, "abs");
  Add<Square>(kernels, "square");
  Add<Sqrt>(kernels, "sqrt");
  Add<Rsqrt>(kernels, "rsqrt");
  Add<Exponential>(kernels, "exp");
  Add<Logarithm>(kernels, "log");
  for (const char* name : {"relu6", "hard_sigmoid", "clip"}) Add<Clamp>(kernels, name);
  Add<LeakyRelu>(kernels, "leaky_relu");
  for (const char* name : {"swish", "silu"}) Add<Swish>(kernels, name);
}

}  // namespace shakedown::cuda
