// Provides the reference kernels of the rarer unary functions, the bitwise ops, floor division, the
// tests for NaN and infinity, and clip on integers and fp64.

#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <numbers>

#include "ops/common/convert.h"
#include "ops/common/reference_kernel.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/elementwise/binary.h"

namespace shakedown {

// The functions of one number that are too rare for vectorised kernels of their own.
struct RareFunction {
  enum Kind {
    kElu,
    kSoftplus,
    kMish,
    kErf,
    kCos,
    kSin,
    kTan,
    kAcos,
    kAsin,
    kAtan,
    kCosh,
    kSinh,
    kAcosh,
    kAsinh,
    kAtanh,
    kLog1p,
    kExpm1,
    kReciprocal,
    kPow,
    kFloor,
    kCeil,
    kRound,
    kSign
  };
  static constexpr std::array kNames = {
      "elu",   "softplus",   "mish", "erf",   "cos",   "sin",   "tan",   "acos",
      "asin",  "atan",       "cosh", "sinh",  "acosh", "asinh", "atanh", "log1p",
      "expm1", "reciprocal", "pow",  "floor", "ceil",  "round", "sign"};

  explicit RareFunction(const OpView& op) {
    const std::string& name = op.def().name;
    const auto* const found = std::ranges::find(kNames, name.substr(0, name.find('_')));
    kind = static_cast<Kind>(found - kNames.begin());
    for (const char* attribute : {"alpha", "beta", "factor"}) {
      if (op.attributes().contains(attribute)) factor = op.Real(attribute);
    }
    if (op.attributes().contains("threshold")) threshold = op.Real("threshold");
  }

  DEVICE_FUNCTION double Softplus(double x) const {
    return factor * x > threshold ? x : log1p(exp(factor * x)) / factor;
  }
  DEVICE_FUNCTION double SoftplusDerivative(double x) const {
    return factor * x > threshold ? 1 : 1 / (1 + exp(-factor * x));
  }
  // Multiplication is many times faster than pow() for the usual exponents.
  DEVICE_FUNCTION static double Raised(double x, double exponent) {
    return exponent == 1 ? x : exponent == 2 ? x * x : exponent == 3 ? x * x * x : pow(x, exponent);
  }

  DEVICE_FUNCTION double Value(double x) const {
    switch (kind) {
      case kElu:
        return x > 0 ? x : factor * expm1(x);
      case kSoftplus:
        return Softplus(x);
      case kMish:
        return x * tanh(Softplus(x));
      case kErf:
        return erf(x);
      case kCos:
        return Cosine(x);
      case kSin:
        return Sine(x);
      case kTan:
        return Sine(x) / Cosine(x);
      case kAcos:
        return acos(x);
      case kAsin:
        return asin(x);
      case kAtan:
        return atan(x);
      case kCosh:
        return cosh(x);
      case kSinh:
        return sinh(x);
      case kAcosh:
        return acosh(x);
      case kAsinh:
        return asinh(x);
      case kAtanh:
        return atanh(x);
      case kLog1p:
        return log1p(x);
      case kExpm1:
        return expm1(x);
      case kReciprocal:
        return 1 / x;
      case kPow:
        return Raised(x, factor);
      case kFloor:
        return floor(x);
      case kCeil:
        return ceil(x);
      case kRound:
        return round(x);
      default:
        return x > 0 ? 1 : x < 0 ? -1 : x;
    }
  }

  // From the tensor that the op's definition saves.
  DEVICE_FUNCTION double Derivative(double saved) const {
    switch (kind) {
      case kElu:
        return saved > 0 ? 1 : factor * exp(saved);
      case kSoftplus:
        return SoftplusDerivative(saved);
      case kMish: {
        // Paddle keeps this form of the softplus's derivative past the threshold too.
        const double soft = Softplus(saved);
        const double gate = tanh(soft);
        return gate - saved * (1 - gate * gate) * expm1(-soft);
      }
      case kErf:
        return 2 * std::numbers::inv_sqrtpi * exp(-saved * saved);
      case kCos:
        return -Sine(saved);
      case kSin:
        return Cosine(saved);
      case kTan:
        return 1 / Raised(Cosine(saved), 2);
      case kAcos:
        return -1 / sqrt(1 - saved * saved);
      case kAsin:
        return 1 / sqrt(1 - saved * saved);
      case kAtan:
        return 1 / (1 + saved * saved);
      case kCosh:
        return sinh(saved);
      case kSinh:
        return cosh(saved);
      case kAcosh:
        return 1 / sqrt(saved * saved - 1);
      case kAsinh:
        return 1 / sqrt(saved * saved + 1);
      case kAtanh:
        return 1 / (1 - saved * saved);
      case kLog1p:
        return 1 / (1 + saved);
      case kExpm1:
        return saved + 1;
      case kReciprocal:
        return -saved * saved;
      default:
        return factor == 0 ? 0 : factor * Raised(saved, factor - 1);
    }
  }

  Kind kind;
  double factor = 1;
  double threshold = 0;
};

template <typename Target, typename Number>
struct RareValue {
  explicit RareValue(const Binding& op)
      : function(op), x(op, "X"), out(op, "Out"), items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const { out.Set(i, function.Value(x[i])); }

  RareFunction function;
  TensorAs<Target, Number> x, out;
  int64_t items;
};

template <typename Target, typename Number>
struct RareGradient {
  explicit RareGradient(const Binding& op)
      : function(op),
        saved(op, op.def().inputs.front().name),
        upstream(op, "Out@GRAD"),
        out(op, "X@GRAD"),
        items(op.Size("X@GRAD")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    out.Set(i, upstream[i] * function.Derivative(saved[i]));
  }

  RareFunction function;
  TensorAs<Target, Number> saved, upstream, out;
  int64_t items;
};

// clip for the types that the vectorised kernels lack.
template <typename Target, typename Number>
struct ClipAnyType {
  explicit ClipAnyType(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        low(ConvertNumber<Number>(op.Real("min"))),
        high(ConvertNumber<Number>(op.Real("max"))),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const { out.Set(i, Smaller(Larger(x[i], low), high)); }

  TensorAs<Target, Number> x, out;
  Number low, high;
  int64_t items;
};

template <typename Target, typename Number>
struct Classify {
  explicit Classify(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        if_nan(op.def().name == "isnan_v2"),
        if_infinite(op.def().name == "isinf_v2"),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    out.Set(i, std::isnan(x[i])   ? if_nan
               : std::isinf(x[i]) ? if_infinite
                                  : !if_nan && !if_infinite);
  }

  TensorAs<Target, Number> x, out;
  bool if_nan, if_infinite;
  int64_t items;
};

template <typename Target, typename Number>
struct Bitwise {
  explicit Bitwise(const Binding& op)
      : x(op, "X"),
        y(op, "Y"),
        out(op, "Out"),
        shape(op.Has("Y") ? BinaryShape(op) : StridedShape({op.Size("X")}, {{1}, {1}})),
        ands(op.def().name == "bitwise_and"),
        ors(op.def().name == "bitwise_or"),
        items(op.Size("Out")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const StridedShape::Offsets at = shape.OffsetsOf(i);
    const int64_t a = x[at[1]];
    // bitwise_not is an exclusive or with every bit of the type.
    const int64_t b = y.exists() ? y[at[2]] : x.dtype == DType::kBool ? 1 : -1;
    out.Set(i, ands ? a & b : ors ? a | b : a ^ b);
  }

  TensorAs<Target, int64_t> x, y, out;
  StridedShape shape;
  bool ands, ors;
  int64_t items;
};

template <typename Target, typename Number>
struct WholeQuotient {
  explicit WholeQuotient(const Binding& op)
      : x(op, "X"),
        y(op, "Y"),
        out(op, "Out"),
        fault(op, "Y"),
        shape(BinaryShape(op)),
        items(op.Size("Out")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const StridedShape::Offsets at = shape.OffsetsOf(i);
    if (y[at[2]] == 0) return fault.Report(at[2], 0);
    out.Set(i, FloorDivide(x[at[1]], y[at[2]]));
  }

  TensorAs<Target, int64_t> x, y, out;
  typename Target::IndexFault fault;
  StridedShape shape;
  int64_t items;
};

// It serves --no_fusion. A fused loop runs the op otherwise.
template <typename Target, typename Number>
struct GatedValue {
  explicit GatedValue(const Binding& op)
      : x(op, "X"),
        y(op, "Y"),
        out(op, "Out"),
        is_silu(op.String("activation") == "silu"),
        is_exact(op.String("activation") == "gelu"),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const double a = x[i];
    const double gate = is_silu ? 1 / (1 + exp(-a))
                        : is_exact
                            ? (1 + erf(a * 0.7071067811865476)) / 2
                            : (1 + tanh(0.7978845608028654 * (a + 0.044715 * a * a * a))) / 2;
    out.Set(i, a * gate * y[i]);
  }

  TensorAs<Target, Number> x, y, out;
  bool is_silu, is_exact;
  int64_t items;
};

// Quantized weights are stored in int8, and a cast is the only op that reads that type.
template <typename Target>
struct CastFromInt8 {
  explicit CastFromInt8(const Binding& op)
      : x(op.Data<int8_t>("X")), out(op, "Out"), items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const { out.Set(i, static_cast<int64_t>(x[i])); }

  const int8_t* x;
  TensorAs<Target, int64_t> out;
  int64_t items;
};

template <typename Target>
void AddElementwiseReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("cast", {[](const Binding& op) { return Target::Bind(op, CastFromInt8<Target>(op)); },
                       [](const OpView& op) {
                         return op.Type("X").dtype == DType::kInt8 &&
                                IsNative(op.Type("Out").dtype);
                       }});
  kernels.Add("gated_activation", PlainReferenceKernel<Target, GatedValue>());
  for (int kind = 0; kind < std::ssize(RareFunction::kNames); ++kind) {
    const std::string name = RareFunction::kNames[kind];
    kernels.Add(name, PlainReferenceKernel<Target, RareValue>());
    if (kind >= RareFunction::kFloor) continue;
    kernels.Add(name + "_grad", PlainReferenceKernel<Target, RareGradient>());
  }
  kernels.Add("clip", NumberReferenceKernel<Target, ClipAnyType>("X", [](const OpView& op) {
                return !IsFloat(op.Type("X").dtype) || !NoFloat64(op);
              }));
  for (const char* name : {"isfinite_v2", "isinf_v2", "isnan_v2"}) {
    kernels.Add(name, PlainReferenceKernel<Target, Classify>());
  }
  for (const char* name : {"bitwise_and", "bitwise_or", "bitwise_xor", "bitwise_not"}) {
    kernels.Add(name, PlainReferenceKernel<Target, Bitwise>());
  }
  kernels.Add("elementwise_floordiv", PlainReferenceKernel<Target, WholeQuotient>());
}

}  // namespace shakedown
