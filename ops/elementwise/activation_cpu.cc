#include "ops/elementwise/activation.h"
#include "ops/elementwise/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/activation_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Each activation gives its value, and its derivative from the tensor that its definition saves.

struct Relu {
  static HWY_INLINE Vec Value(Vec x) { return hn::IfThenZeroElse(hn::Lt(x, Splat(0)), x); }
  static HWY_INLINE Vec Derivative(Vec out) {
    return hn::IfThenElseZero(hn::Gt(out, Splat(0)), Splat(1));
  }
};

struct ErfGelu {
  static constexpr int kCost = 8;
  static HWY_INLINE Vec Value(Vec x) { return x * NormalDistribution(x, NormalDensity(x)); }
  static HWY_INLINE Vec Derivative(Vec x) {
    const Vec density = NormalDensity(x);
    return hn::MulAdd(x, density, NormalDistribution(x, density));
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
struct TanhGelu {
  static constexpr int kCost = 8;
  static constexpr float kLinear = 1.5957691216F;
  static constexpr float kCubic = kLinear * 0.044715F;
  static HWY_INLINE Vec Gate(Vec x) {
    return Sigmoid(x * hn::MulAdd(x * x, Splat(kCubic), Splat(kLinear)));
  }
  static HWY_INLINE Vec Value(Vec x) { return x * Gate(x); }
  static HWY_INLINE Vec Derivative(Vec x) {
    const Vec gate = Gate(x);
    const Vec inner_slope = hn::MulAdd(x * x, Splat(3 * kCubic), Splat(kLinear));
    return hn::MulAdd(x * gate * (Splat(1) - gate), inner_slope, gate);
  }
};

struct HardSwish {
  static HWY_INLINE Vec Value(Vec x) {
    return x * hn::Min(hn::Max(x + Splat(3), Splat(0)), Splat(6)) * Splat(1.0F / 6);
  }
  static HWY_INLINE Vec Derivative(Vec x) {
    const Vec middle = hn::MulAdd(x, Splat(1.0F / 3), Splat(0.5F));
    return hn::IfThenZeroElse(hn::Le(x, Splat(-3)),
                              hn::IfThenElse(hn::Ge(x, Splat(3)), Splat(1), middle));
  }
};

struct SigmoidActivation {
  static constexpr int kCost = 4;
  static HWY_INLINE Vec Value(Vec x) { return Sigmoid(x); }
  static HWY_INLINE Vec Derivative(Vec out) { return out * (Splat(1) - out); }
};

struct HyperbolicTangent {
  static constexpr int kCost = 8;
  static HWY_INLINE Vec Value(Vec x) { return Tanh(x); }
  static HWY_INLINE Vec Derivative(Vec out) { return Splat(1) - out * out; }
};

struct Absolute {
  static HWY_INLINE Vec Value(Vec x) { return hn::Abs(x); }
  static HWY_INLINE Vec Derivative(Vec x) {
    return hn::IfThenZeroElse(hn::Eq(x, Splat(0)), hn::CopySign(Splat(1), x));
  }
};

struct Square {
  static HWY_INLINE Vec Value(Vec x) { return x * x; }
  static HWY_INLINE Vec Derivative(Vec x) { return x + x; }
};

struct Sqrt {
  static HWY_INLINE Vec Value(Vec x) { return hn::Sqrt(x); }
  static HWY_INLINE Vec Derivative(Vec out) { return Splat(0.5F) / out; }
};

struct Rsqrt {
  static HWY_INLINE Vec Value(Vec x) { return Splat(1) / hn::Sqrt(x); }
  static HWY_INLINE Vec Derivative(Vec out) { return Splat(-0.5F) * out * out * out; }
};

struct Exponential {
  static constexpr int kCost = 4;
  static HWY_INLINE Vec Value(Vec x) { return Exp(x); }
  static HWY_INLINE Vec Derivative(Vec out) { return out; }
};

struct Logarithm {
  static constexpr int kCost = 8;
  static HWY_INLINE Vec Value(Vec x) { return Log(x); }
  static HWY_INLINE Vec Derivative(Vec x) { return Splat(1) / x; }
};

struct Clamp : ClampRule {
  static Clamp Of(const OpView& op) { return {ClampRule::Of(op)}; }
  HWY_INLINE Vec Value(Vec x) const {
    const Vec line = hn::MulAdd(x, Splat(slope), Splat(offset));
    return MinOrNaN(MaxOrNaN(line, Splat(low)), Splat(high));
  }
  HWY_INLINE Vec Derivative(Vec saved) const {
    const auto between = hn::And(hn::Gt(saved, Splat(low)), hn::Lt(saved, Splat(high)));
    return hn::IfThenElseZero(between, Splat(slope));
  }
};

struct LeakyRelu {
  float alpha;

  static LeakyRelu Of(const OpView& op) { return {op.Float("alpha")}; }
  HWY_INLINE Vec Value(Vec x) const { return x * Derivative(x); }
  HWY_INLINE Vec Derivative(Vec x) const {
    return hn::IfThenElse(hn::Lt(x, Splat(0)), Splat(alpha), Splat(1));
  }
};

struct Swish {
  static constexpr int kCost = 4;
  float beta;

  static Swish Of(const OpView& op) { return {SwishBeta(op)}; }
  HWY_INLINE Vec Value(Vec x) const { return x * Sigmoid(Splat(beta) * x); }
  HWY_INLINE Vec Derivative(Vec x) const {
    const Vec gate = Sigmoid(Splat(beta) * x);
    return hn::MulAdd(Splat(beta) * x * gate, Splat(1) - gate, gate);
  }
};

template <typename Function>
constexpr int WorkOf() {
  if constexpr (requires { Function::kCost; }) {
    return Function::kCost;
  } else {
    return 1;
  }
}

template <typename Function>
Launch BindValue(const Binding& op) {
  return PointwiseVectors(
      op.Size("X"), WorkOf<Function>(),
      [function = FunctionOf<Function>(op), x = op.Data("X"), out = op.Data("Out")](auto at)
          SIMD_LAMBDA { at.Store(function.Value(at.Load(x)), out); });
}

template <typename Function>
Launch BindGradient(const Binding& op) {
  return PointwiseVectors(
      op.Size("X@GRAD"), WorkOf<Function>(),
      [function = FunctionOf<Function>(op), saved = op.Data(op.def().inputs.front().name),
       upstream = op.Data("Out@GRAD"), out = op.Data("X@GRAD")](auto at)
          SIMD_LAMBDA { at.Store(at.Load(upstream) * function.Derivative(at.Load(saved)), out); });
}

template <typename Function>
void Add(KernelRegistry& kernels, const std::string& name,
         const std::function<bool(const OpView&)>& supports = AllFloat32) {
  kernels.Add(name, {BindValue<Function>, supports});
  kernels.Add(name + "_grad", {BindGradient<Function>, supports});
}

void AddKernels(KernelRegistry& kernels) {
  Add<Relu>(kernels, "relu");
  Add<TanhGelu>(kernels, "gelu",
                [](const OpView& op) { return AllFloat32(op) && op.Bool("approximate"); });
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

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddActivationsCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
