// Lowers the elementwise arithmetic, comparisons and logic of ATen.
#include <cfloat>
#include <cmath>
#include <numbers>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

Expr Truncate(const Expr& x) { return x.is_float() ? Apply("sign", x) * Floor(Abs(x)) : x; }

Expr AddOrSubtract(AtenCall& c) {
  const double alpha = c.Real("alpha", 1);
  const double own = c.op() == "rsub" ? -alpha : 1;
  const double other = c.op() == "add" ? alpha : c.op() == "rsub" ? 1 : -alpha;
  const Expr x = c.Operand("self");
  if (c.IsScalar("other")) return Affine(x, own, other * c.Real("other"));
  const Expr y = c.Operand("other");
  if (own < 0 && other > 0) return y * other - x * -own;
  return other < 0 ? x * own - y * -other : x * own + y * other;
}

// With the sign of the dividend.
Expr Fmod(const Expr& x, const Expr& y) {
  const Expr size = Remainder(Abs(Detach(x)), Abs(Detach(y)));
  const Expr rest = Where(x < 0, -size, size);
  return rest.is_float() ? WithGradientOf(rest, x - y * Detach(Round((x - rest) / y))) : rest;
}

Expr Divide(AtenCall& c) {
  const std::string mode = c.op() == "floor_divide" ? "floor" : c.Text("rounding_mode");
  const Expr x = c.Operand("self");
  const Expr y = c.Operand("other");
  if (mode.empty()) return x / y;
  if (mode == "trunc")
    return x.is_float() ? Truncate(x / y) : Combine("elementwise_floordiv", x - Fmod(x, y), y);
  return x.is_float() ? Round((x - Remainder(x, y)) / y) : Combine("elementwise_floordiv", x, y);
}

Expr Power(AtenCall& c) {
  const Expr x = c.Operand("self");
  if (c.IsScalar("exponent")) return Pow(x, c.Real("exponent"));
  const Expr exponent = c.Operand("exponent");
  if (!c.builder().RequiresGrad(exponent)) return Combine("elementwise_pow", x, exponent);
  // At a base of 0 the exponent has no gradient.
  const Expr is_zero = Equal(x, 0);
  return Where(is_zero, Combine("elementwise_pow", Where(is_zero, x, 1), Detach(exponent)),
               Combine("elementwise_pow", Where(is_zero, 1, x), exponent));
}

Expr Clamp(AtenCall& c) {
  Expr x = c.Operand("self");
  if (c.Has("min")) x = AtLeast(x, c.Operand("min"));
  return c.Has("max") ? AtMost(x, c.Operand("max")) : x;
}

Expr Atan2(AtenCall& c) {
  const Expr y = c.Operand("self");
  const Expr x = c.Operand("other");
  // The larger of the two divides, which keeps the gradient finite on the axes.
  const Expr is_steep = Abs(y) > Abs(x);
  const Expr divisor = Where(is_steep, y, x);
  const Expr angle = Apply("atan", Where(is_steep, x, y) / Where(Equal(divisor, 0), 1, divisor));
  const Expr half_turn = Affine(Float(y < 0), -2 * std::numbers::pi, std::numbers::pi);
  return Where(is_steep, half_turn * 0.5 - angle, angle + half_turn * Float(x < 0));
}

Expr IsInfinite(const Expr& x) { return Apply("isinf_v2", Float(x)); }
Expr IsNan(const Expr& x) { return Apply("isnan_v2", Float(x)); }

// A number is compared in the tensor's own type, where that holds it.
std::pair<Expr, Expr> Compared(AtenCall& c) {
  const Expr x = c.Self();
  return {x, c.IsScalar("other") ? NumberFor(x, c.Real("other")) : c.Tensor("other")};
}

Expr Compare(AtenCall& c) {
  static const std::map<std::string, const char*> ops = {
      {"lt", "less_than"}, {"le", "less_equal"}, {"gt", "greater_than"}, {"ge", "greater_equal"}};
  const auto [x, y] = Compared(c);
  if (c.op() == "eq") return Equal(x, y);
  if (c.op() == "ne")
    return x.is_float() || y.is_float() ? ~Equal(x, y) : Combine("not_equal", x, y);
  return Combine(ops.contains(c.op())  ? ops.at(c.op())
                 : c.op() == "less"    ? "less_than"
                 : c.op() == "greater" ? "greater_than"
                                       : c.op(),
                 x, y);
}

Expr CombineBits(AtenCall& c) {
  const char* const kind = c.op().find("and") != std::string::npos   ? "and"
                           : c.op().find("xor") != std::string::npos ? "xor"
                                                                     : "or";
  return Combine(fmt::format("{}_{}", c.dtype() == DType::kBool ? "logical" : "bitwise", kind),
                 c.Operand("self"), c.Operand("other"));
}

Expr PowerOfTwo(AtenCall& c) {
  const Expr count = c.Operand("other");
  return Combine("elementwise_pow", NumberFor(count, 2), count);
}

void AddFunctionsOfOneTensor(AtenLowerings& ops) {
  ops.Add(
      "acos acosh asin asinh atan atanh cos cosh erf exp expm1 log1p reciprocal rsqrt sigmoid sin "
      "sinh sqrt tan tanh",
      [](AtenCall& c) { return Apply(c.op(), Float(c.Self())); });
  ops.Add("arccos arccosh arcsin arcsinh arctan arctanh",
          [](AtenCall& c) { return Apply("a" + c.op().substr(3), Float(c.Self())); });
  ops.Add("abs absolute", [](AtenCall& c) { return Abs(c.Self()); });
  ops.Add("neg negative", [](AtenCall& c) { return -c.Self(); });
  ops.Add("sign sgn", [](AtenCall& c) { return Apply("sign", Float(c.Self())); });
  ops.Add("square", [](AtenCall& c) { return Pow(c.Operand("self"), 2); });
  ops.Add("floor", [](AtenCall& c) { return Floor(c.Self()); });
  ops.Add("ceil",
          [](AtenCall& c) { return c.Self().is_float() ? Apply("ceil", c.Self()) : c.Self(); });
  ops.Add("trunc fix", [](AtenCall& c) { return Truncate(c.Self()); });
  ops.Add("frac", [](AtenCall& c) { return c.Self() - Truncate(c.Self()); });
  ops.Add("round", [](AtenCall& c) {
    const double unit = std::pow(10, std::abs(c.Real("decimals", 0)));
    if (unit == 1) return Round(c.Self());
    return c.Real("decimals") > 0 ? Round(c.Self() * unit) / unit : Round(c.Self() / unit) * unit;
  });
  ops.Add("log", [](AtenCall& c) { return Log(c.Self()); });
  ops.Add("log2", [](AtenCall& c) { return Log(c.Self()) / std::numbers::ln2; });
  ops.Add("log10", [](AtenCall& c) { return Log(c.Self()) / std::numbers::ln10; });
  ops.Add("exp2", [](AtenCall& c) {
    return Combine("elementwise_pow", c.builder().Full({}, 2, DType::kFloat32), c.Self());
  });
  ops.Add("erfc", [](AtenCall& c) { return 1 - Apply("erf", Float(c.Self())); });
  ops.Add("deg2rad", [](AtenCall& c) { return Float(c.Self()) * (std::numbers::pi / 180); });
  ops.Add("rad2deg", [](AtenCall& c) { return Float(c.Self()) * (180 / std::numbers::pi); });
  ops.Add("sinc", [](AtenCall& c) {
    const Expr is_zero = Equal(c.Self(), 0);
    const Expr angle = Where(is_zero, 1, Float(c.Self()) * std::numbers::pi);
    return Where(is_zero, 1, Apply("sin", angle) / angle);
  });
  ops.Add("logit", [](AtenCall& c) {
    const Expr x =
        c.Has("eps") ? AtMost(AtLeast(c.Self(), c.Real("eps")), 1 - c.Real("eps")) : c.Self();
    return Log(x / (1 - x));
  });
  ops.Add("isnan", [](AtenCall& c) { return IsNan(c.Self()); });
  ops.Add("isinf", [](AtenCall& c) { return IsInfinite(c.Self()); });
  ops.Add("isposinf", [](AtenCall& c) { return IsInfinite(c.Self()) & (c.Self() > 0); });
  ops.Add("isneginf", [](AtenCall& c) { return IsInfinite(c.Self()) & (c.Self() < 0); });
  ops.Add("isfinite", [](AtenCall& c) { return Apply("isfinite_v2", Float(c.Self())); });
  ops.Add("nan_to_num", [](AtenCall& c) {
    const Expr x = Float(c.Self());
    const Expr bound =
        Where(x > 0, NumberFor(x, c.Real("posinf", FLT_MAX)), c.Real("neginf", -FLT_MAX));
    return Where(IsNan(x), c.Real("nan", 0), Where(IsInfinite(x), bound, x));
  });
}

void AddLogic(AtenLowerings& ops) {
  ops.Add("eq ne lt le gt ge less less_equal greater greater_equal", Compare);
  ops.Add("not_equal", [](AtenCall& c) {
    return ~std::apply([](const Expr& x, const Expr& y) { return Equal(x, y); }, Compared(c));
  });
  ops.Add(
      "logical_and logical_or logical_xor bitwise_and bitwise_or bitwise_xor __and__ __or__ "
      "__xor__",
      CombineBits);
  ops.Add("logical_not", [](AtenCall& c) { return ~c.Self(); });
  ops.Add("bitwise_not", [](AtenCall& c) {
    return c.dtype() == DType::kBool ? ~c.Self() : Apply("bitwise_not", c.Self());
  });
  ops.Add("__lshift__ bitwise_left_shift",
          [](AtenCall& c) { return c.Operand("self") * PowerOfTwo(c); });
  ops.Add("__rshift__ bitwise_right_shift", [](AtenCall& c) {
    return Combine("elementwise_floordiv", c.Operand("self"), PowerOfTwo(c));
  });
  ops.Add("where", [](AtenCall& c) {
    return Where(c.Tensor("condition"), c.Operand("self"), c.Operand("other"));
  });
  ops.Add("masked_fill",
          [](AtenCall& c) { return Where(c.Tensor("mask"), c.Operand("value"), c.Self()); });
  ops.Add("isclose", [](AtenCall& c) {
    const Expr x = Float(c.Self());
    const Expr y = Float(c.Tensor("other"));
    const Expr close =
        Equal(x, y) | (~IsInfinite(x - y) &
                       (Abs(x - y) <= Affine(Abs(y), c.Real("rtol", 1e-5), c.Real("atol", 1e-8))));
    return c.Flag("equal_nan") ? close | (IsNan(x) & IsNan(y)) : close;
  });
}

}  // namespace

void AddArithmetic(AtenLowerings& ops) {
  AddFunctionsOfOneTensor(ops);
  AddLogic(ops);
  ops.Add("add sub subtract rsub", AddOrSubtract);
  ops.Add("mul multiply", [](AtenCall& c) {
    return c.IsScalar("other") ? c.Operand("self") * c.Real("other")
                               : c.Operand("self") * c.Operand("other");
  });
  ops.Add("div divide true_divide floor_divide", Divide);
  ops.Add("remainder",
          [](AtenCall& c) { return Remainder(c.Operand("self"), c.Operand("other")); });
  ops.Add("fmod", [](AtenCall& c) { return Fmod(c.Operand("self"), c.Operand("other")); });
  ops.Add("pow float_power", Power);
  ops.Add("atan2 arctan2", Atan2);
  ops.Add("hypot",
          [](AtenCall& c) { return Sqrt(Pow(c.Operand("self"), 2) + Pow(c.Operand("other"), 2)); });
  ops.Add("xlogy", [](AtenCall& c) { return XLogY(c.Operand("self"), c.Operand("other")); });
  ops.Add("logaddexp", [](AtenCall& c) {
    const Expr top = Detach(AtLeast(c.Operand("self"), c.Operand("other")));
    const Expr shift = Where(IsInfinite(top), 0, top);
    return shift + Log(Exp(c.Operand("self") - shift) + Exp(c.Operand("other") - shift));
  });
  ops.Add("maximum minimum", [](AtenCall& c) {
    return ExtremeOfTwo(c.Operand("self"), c.Operand("other"), c.op() == "maximum");
  });
  ops.Add("clamp clip clamp_min clamp_max", Clamp);
  ops.Add("addcmul", [](AtenCall& c) {
    return c.Operand("self") + c.Operand("tensor1") * c.Operand("tensor2") * c.Real("value", 1);
  });
  ops.Add("addcdiv", [](AtenCall& c) {
    return c.Operand("self") + c.Operand("tensor1") / c.Operand("tensor2") * c.Real("value", 1);
  });
  ops.Add("lerp", [](AtenCall& c) {
    return c.Self() + c.Operand("weight") * (c.Operand("end") - c.Self());
  });
}

}  // namespace shakedown::aten
