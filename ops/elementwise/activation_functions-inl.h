// The arithmetic of each activation, written once for the CPU's vectors and the GPU's floats. A
// device includes this inside its own namespace, after defining `Vec`, ACTIVATION_FUNCTION and the
// primitives that are used here.
//
// Each activation gives its value, and its derivative from the tensor that its definition saves.
// `kCost` is its work per element on the CPU, in additions.

struct ReluFunction {
  static constexpr int kCost = 1;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Where(IsLess(x, Splat(0)), Splat(0), x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec out) {
    return Where(IsLess(Splat(0), out), Splat(1), Splat(0));
  }
};

struct ErfGeluFunction {
  static constexpr int kCost = 8;
  ACTIVATION_FUNCTION static Vec Value(Vec x) {
    return x * NormalDistribution(x, NormalDensity(x));
  }
  ACTIVATION_FUNCTION static Vec Derivative(Vec x) {
    const Vec density = NormalDensity(x);
    return MulAdd(x, density, NormalDistribution(x, density));
  }
};

// (1 + tanh(u)) / 2 is sigmoid(2u), with u = sqrt(2 / pi) * (x + 0.044715 x^3).
struct TanhGeluFunction {
  static constexpr int kCost = 8;
  static constexpr float kLinear = 1.5957691216F;
  static constexpr float kCubic = kLinear * 0.044715F;
  ACTIVATION_FUNCTION static Vec Gate(Vec x) {
    return Sigmoid(x * MulAdd(x * x, Splat(kCubic), Splat(kLinear)));
  }
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return x * Gate(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec x) {
    const Vec gate = Gate(x);
    const Vec inner_derivative = MulAdd(x * x, Splat(3 * kCubic), Splat(kLinear));
    return MulAdd(x * gate * (Splat(1) - gate), inner_derivative, gate);
  }
};

// NaN stays NaN.
ACTIVATION_FUNCTION Vec Clamped(Vec x, float low, float high) {
  return Where(IsLess(x, Splat(low)), Splat(low), Where(IsLess(Splat(high), x), Splat(high), x));
}

struct HardSwishFunction {
  static constexpr int kCost = 1;
  ACTIVATION_FUNCTION static Vec Value(Vec x) {
    return x * Clamped(x + Splat(3), 0, 6) * Splat(1.0F / 6);
  }
  ACTIVATION_FUNCTION static Vec Derivative(Vec x) {
    const Vec middle = MulAdd(x, Splat(1.0F / 3), Splat(0.5F));
    return Where(IsAtMost(x, Splat(-3)), Splat(0), Where(IsAtMost(Splat(3), x), Splat(1), middle));
  }
};

struct SigmoidFunction {
  static constexpr int kCost = 4;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Sigmoid(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec out) { return out * (Splat(1) - out); }
};

struct TanhFunction {
  static constexpr int kCost = 8;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Tanh(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec out) { return Splat(1) - out * out; }
};

struct AbsFunction {
  static constexpr int kCost = 1;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Abs(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec x) {
    return Where(IsEqual(x, Splat(0)), Splat(0), CopySign(Splat(1), x));
  }
};

struct SquareFunction {
  static constexpr int kCost = 1;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return x * x; }
  ACTIVATION_FUNCTION static Vec Derivative(Vec x) { return x + x; }
};

struct SqrtFunction {
  static constexpr int kCost = 1;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Sqrt(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec out) { return Splat(0.5F) / out; }
};

struct RsqrtFunction {
  static constexpr int kCost = 1;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Rsqrt(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec out) { return Splat(-0.5F) * out * out * out; }
};

struct ExpFunction {
  static constexpr int kCost = 4;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Exp(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec out) { return out; }
};

struct LogFunction {
  static constexpr int kCost = 8;
  ACTIVATION_FUNCTION static Vec Value(Vec x) { return Log(x); }
  ACTIVATION_FUNCTION static Vec Derivative(Vec x) { return Splat(1) / x; }
};

struct ClampFunction : ClampRule {
  static constexpr int kCost = 1;
  static ClampFunction Of(const OpView& op) { return {ClampRule::Of(op)}; }
  ACTIVATION_FUNCTION Vec Value(Vec x) const {
    return Clamped(MulAdd(x, Splat(slope), Splat(offset)), low, high);
  }
  ACTIVATION_FUNCTION Vec Derivative(Vec saved) const {
    return Where(IsLess(Splat(low), saved),
                 Where(IsLess(saved, Splat(high)), Splat(slope), Splat(0)), Splat(0));
  }
};

struct LeakyReluFunction {
  static constexpr int kCost = 1;
  float alpha;
  static LeakyReluFunction Of(const OpView& op) { return {op.Float("alpha")}; }
  ACTIVATION_FUNCTION Vec Value(Vec x) const { return x * Derivative(x); }
  ACTIVATION_FUNCTION Vec Derivative(Vec x) const {
    return Where(IsLess(x, Splat(0)), Splat(alpha), Splat(1));
  }
};

struct SwishFunction {
  static constexpr int kCost = 4;
  float beta;
  static SwishFunction Of(const OpView& op) { return {SwishBeta(op)}; }
  ACTIVATION_FUNCTION Vec Value(Vec x) const { return x * Sigmoid(Splat(beta) * x); }
  ACTIVATION_FUNCTION Vec Derivative(Vec x) const {
    const Vec gate = Sigmoid(Splat(beta) * x);
    return MulAdd(Splat(beta) * x * gate, Splat(1) - gate, gate);
  }
};

// Calls add(op name, function, filter) for each. Of two for one op, the first that applies is
// taken.
template <typename Add>
void ForEachActivation(const Add& add) {
  const ActivationFilter always = [](const OpView& /*op*/) { return true; };
  add("relu", ReluFunction(), always);
  add("gelu", TanhGeluFunction(), [](const OpView& op) { return op.Bool("approximate"); });
  add("gelu", ErfGeluFunction(), always);
  add("hard_swish", HardSwishFunction(), always);
  add("sigmoid", SigmoidFunction(), always);
  add("tanh", TanhFunction(), always);
  add("abs", AbsFunction(), always);
  add("square", SquareFunction(), always);
  add("sqrt", SqrtFunction(), always);
  add("rsqrt", RsqrtFunction(), always);
  add("exp", ExpFunction(), always);
  add("log", LogFunction(), always);
  for (const char* name : {"relu6", "hard_sigmoid", "clip"}) add(name, ClampFunction(), always);
  add("leaky_relu", LeakyReluFunction(), always);
  for (const char* name : {"swish", "silu"}) add(name, SwishFunction(), always);
}
