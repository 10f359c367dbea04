// Lowers activations, elementwise arithmetic, reductions and matmuls.

#include <cfloat>
#include <numbers>
#include <set>

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

Expr Prelu(PaddleCall& c) {
  const Expr x = c.In();
  const Expr alpha = c.In("Alpha");
  const std::string mode = c.Text("mode", "all");
  Require(mode == "all" || mode == "channel" || mode == "element", "there is no mode '{}'", mode);
  const Expr slopes = mode == "all"       ? Reshape(alpha, {})
                      : mode == "channel" ? Along(alpha, c.ChannelsLast() ? -1 : 1, x.rank())
                                          : Reshape(alpha, x.ShapeWith(0, 1));
  const Expr positive = Apply("relu", x);
  return positive + (x - positive) * slopes;
}

void RandomRelu(PaddleCall& c) {
  const Expr x = c.In();
  const double lower = c.Real("lower", 0.125);
  const double upper = c.Real("upper", 1.0 / 3);
  Require(lower >= 0 && lower <= upper && upper <= 1,
          "its slopes must be from 0 to 1, lower first");
  const Expr slopes =
      c.Flag("is_test") || lower == upper
          ? NumberFor(x, (lower + upper) / 2)
          : c.builder().Emit("uniform_random", {},
                             {{"shape", x.shape()}, {"min", lower}, {"max", upper}});
  const Expr noise = Where(x < 0, slopes, 1);
  c.Set("Noise", noise);
  c.Set("Out", x * noise);
}

Expr Clipped(const Expr& x, double low, double high) {
  return Apply("clip", x, {{"min", low}, {"max", high}});
}

void AddActivationLowerings(PaddleLowerings& ops) {
  ops.Add("prelu", Prelu);
  ops.Add("rrelu", PaddleLowering{RandomRelu});
  ops.Add("hard_shrink", [](PaddleCall& c) {
    return CallAten("hardshrink", {{"self", c.In()}, {"lambd", c.Real("threshold", 0.5)}});
  });
  ops.Add("softshrink", [](PaddleCall& c) {
    Require(c.Real("lambda", 0.5) >= 0, "lambda cannot be negative");
    return CallAten("softshrink", {{"self", c.In()}, {"lambd", c.Real("lambda", 0.5)}});
  });
  ops.Add("brelu",
          [](PaddleCall& c) { return Clipped(c.In(), c.Real("t_min", 0), c.Real("t_max", 24)); });
  ops.Add("selu", [](PaddleCall& c) {
    return Apply("elu", c.In(), {{"alpha", c.Real("alpha", 1.6732632423543772)}}) *
           c.Real("scale", 1.0507009873554805);
  });
  ops.Add("celu", [](PaddleCall& c) {
    Require(c.Real("alpha", 1) != 0, "alpha cannot be 0");
    return CallAten("celu", {{"self", c.In()}, {"alpha", c.Real("alpha", 1)}});
  });
  ops.Add("logsigmoid", [](PaddleCall& c) { return LogSigmoid(c.In()); });
  ops.Add("softsign", [](PaddleCall& c) { return c.In() / (Abs(c.In()) + 1); });
  ops.Add("stanh", [](PaddleCall& c) {
    return Tanh(c.In() * c.Real("scale_a", 0.67)) * c.Real("scale_b", 1.7159);
  });
  ops.Add("tanh_shrink", [](PaddleCall& c) { return c.In() - Tanh(c.In()); });
  ops.Add("thresholded_relu", [](PaddleCall& c) {
    return Where(c.In() <= c.Real("threshold", 1), c.Real("value", 0), c.In());
  });
  ops.Add("maxout", [](PaddleCall& c) {
    const int dim = c.In().Dim(c.Int("axis", 1));
    return Extreme(Regroup(c.In(), dim, dim, {-1, c.Size("groups")}), true, {dim + 1}, false);
  });
  ops.Add("logit", [](PaddleCall& c) {
    const Expr x = Clipped(c.In(), c.Real("eps", 1e-6), 1 - c.Real("eps", 1e-6));
    return Log(x / (1 - x));
  });
  ops.Add("swiglu", [](PaddleCall& c) {
    const Exprs halves =
        c.Has("Y") ? Exprs{c.In(), c.In("Y")} : Split(c.In(), -1, Ints(2, c.In().size(-1) / 2));
    return Apply("silu", halves[0]) * halves[1];
  });
}

// The forms in which a number comes from the step itself.
void AddVaryingNumbers(PaddleLowerings& ops) {
  const auto add = [&](std::string_view names, Expr (*lower)(PaddleCall&)) {
    ops.Add(names, PaddleLowering{PaddleLowerings::Giving(lower),
                                  [](const PaddleCall& c) { return c.HasVaryingAttribute(); }});
  };
  add("scale", [](PaddleCall& c) {
    const Expr factor = c.Number("scale", 1, c.In().dtype());
    const double bias = c.Real("bias", 0);
    return c.Flag("bias_after_scale", true) ? c.In() * factor + bias : (c.In() + bias) * factor;
  });
  add("clip", [](PaddleCall& c) {
    const DType dtype = c.In().dtype();
    return AtMost(AtLeast(c.In(), c.Number("min", -FLT_MAX, dtype)),
                  c.Number("max", FLT_MAX, dtype));
  });
  add("pow", [](PaddleCall& c) {
    return Combine("elementwise_pow", c.In(), c.Number("factor", 1, c.In().dtype()));
  });
  add("fill_any_like", [](PaddleCall& c) {
    const DType dtype = c.Int("dtype", -1) < 0 ? c.In().dtype() : DTypeOfCode(c.Int("dtype"));
    return Cast(Cast(FullLike(c.In(), 0), dtype) + c.Number("value", 0, dtype), dtype);
  });
}

// These have kernels only up to fp32, and thin-plate splines set up their matrices in fp64.
Expr InDoublePrecision(PaddleCall& c) {
  const Expr x = c.In();
  const auto power = [&](double exponent) { return Apply("pow", x, {{"factor", exponent}}); };
  if (c.op() == "abs") return x * Apply("sign", x);
  if (c.op() == "exp") return Combine("elementwise_pow", FullLike(x, std::numbers::e), x);
  // The root keeps a tiny argument from vanishing beside the 1.
  if (c.op() == "log") return Apply("log1p", power(1.0 / 32) - 1) * 32;
  return power(c.op() == "square" ? 2 : c.op() == "sqrt" ? 0.5 : -0.5);
}

// An empty list means all of them.
Ints ReducedDims(const PaddleCall& c, const std::string& name) {
  return c.Flag("reduce_all") ? Ints() : c.IntList(name);
}

void AddReductionLowerings(PaddleLowerings& ops) {
  ops.Add("reduce_amax reduce_amin", [](PaddleCall& c) {
    return Extreme(c.In(), c.op() == "reduce_amax", ReducedDims(c, "dim"), c.Flag("keep_dim"));
  });
  ops.Add("logsumexp", [](PaddleCall& c) {
    return CallAten(
        "logsumexp",
        {{"self", c.In()}, {"dim", ReducedDims(c, "axis")}, {"keepdim", c.Flag("keepdim")}});
  });
  ops.Add("p_norm", [](PaddleCall& c) {
    const Ints dims = c.Flag("asvector") ? Ints() : Ints{c.Int("axis", -1)};
    const Expr x = c.In();
    if (x.dtype() == DType::kFloat64 && c.Real("porder", 2) == 2)
      return Apply("pow", Sum(x * x, dims, c.Flag("keepdim")), {{"factor", 0.5}});
    return VectorNorm(Float(x), c.Real("porder", 2), dims, c.Flag("keepdim"));
  });
  ops.Add("frobenius_norm", [](PaddleCall& c) {
    return VectorNorm(c.In(), 2, ReducedDims(c, "dim"), c.Flag("keep_dim"));
  });
  ops.Add("l1_norm", [](PaddleCall& c) { return Sum(Abs(c.In())); });
  ops.Add("dist",
          [](PaddleCall& c) { return VectorNorm(c.In() - c.In("Y"), c.Real("p", 2), {}, false); });
  ops.Add("norm", PaddleLowering{[](PaddleCall& c) {
            const Expr norm =
                Sqrt(Sum(Pow(c.In(), 2), {c.Int("axis")}, true) + c.Real("epsilon", 1e-10));
            c.Set("Norm", norm);
            c.Set("Out", c.In() / norm);
          }});
  ops.Add("var", [](PaddleCall& c) {
    const double correction = c.Flag("unbiased", true) ? c.Real("correction", 1) : 0;
    return CallAten("var", {{"self", c.In()},
                            {"dim", c.IntList("axis")},
                            {"correction", correction},
                            {"keepdim", c.Flag("keepdim")}});
  });
  ops.Add("cumprod", [](PaddleCall& c) {
    if (c.Flag("exclusive") || c.Flag("reverse"))
      Fail(ErrorType::kUnimplemented, "exclusive and reverse are not supported");
    return CallAten("cumprod", {{"self", c.In()}, {"dim", c.Int("dim")}});
  });
}

Expr FullyConnected(PaddleCall& c) {
  if (c.Flag("padding_weights"))
    Fail(ErrorType::kUnimplemented, "padding_weights=true is not supported");
  const Expr product =
      Matmul(Regroup(c.In("Input"), c.Int("in_num_col_dims", 1), -1, {-1}), c.In("W"));
  return FusedActivation(c, c.Text("activation_type"),
                         c.Has("Bias") ? product + Reshape(c.In("Bias"), {-1}) : product);
}

void AddMatmulLowerings(PaddleLowerings& ops) {
  ops.Add("fc", FullyConnected);
  ops.Add("linear_v2", [](PaddleCall& c) {
    const Expr weight = c.In("Weight");
    return Linear(c.In("Input"), c.Flag("transpose_weight") ? weight : Transpose(weight, 0, 1),
                  c.Optional("Bias"));
  });
  ops.Add("addmm", [](PaddleCall& c) {
    return c.In("Input") * c.Real("Beta", 1) + Matmul(c.In(), c.In("Y")) * c.Real("Alpha", 1);
  });
  ops.Add("dot", [](PaddleCall& c) { return Sum(c.In() * c.In("Y"), {-1}); });
  ops.Add("mv", [](PaddleCall& c) { return Matmul(c.In(), c.In("Vec")); });
  ops.Add("einsum", [](PaddleCall& c) {
    return CallAten("einsum", {{"tensors", c.List("Operands")}, {"equation", c.Text("equation")}});
  });
  ops.Add("bilinear_tensor_product", [](PaddleCall& c) {
    const Expr bias = c.Has("Bias") ? Reshape(c.In("Bias"), {-1}) : Expr();
    return CallAten(
        "bilinear",
        {{"input1", c.In()}, {"input2", c.In("Y")}, {"weight", c.In("Weight")}, {"bias", bias}});
  });
}

}  // namespace

Expr FusedActivation(const PaddleCall& c, const std::string& name, const Expr& x) {
  static const std::set<std::string> plain = {"relu",       "relu6", "sigmoid", "tanh", "swish",
                                              "hard_swish", "mish",  "gelu",    "abs",  "sqrt"};
  if (name.empty() || name == "identity") return x;
  if (plain.contains(name)) return Apply(name, x);
  if (name == "leaky_relu") return Apply(name, x, {{"alpha", c.Real("fuse_alpha")}});
  if (name == "hard_sigmoid")
    return Apply(name, x, {{"slope", c.Real("fuse_alpha")}, {"offset", c.Real("fuse_beta")}});
  if (name == "clip") return Clipped(x, c.Real("fuse_alpha"), c.Real("fuse_beta"));
  Fail(ErrorType::kUnimplemented, "the fused activation '{}' is not supported", name);
}

void AddArithmeticLowerings(PaddleLowerings& ops) {
  AddActivationLowerings(ops);
  AddVaryingNumbers(ops);
  ops.Add("abs exp log square sqrt rsqrt",
          PaddleLowering{PaddleLowerings::Giving(InDoublePrecision), [](const PaddleCall& c) {
                           return c.TypeOf("X").dtype == DType::kFloat64;
                         }});
  AddReductionLowerings(ops);
  AddMatmulLowerings(ops);
  ops.Add("log2 log10", [](PaddleCall& c) { return CallAten(c.op(), {{"self", c.In()}}); });
  // Paddle 3, which alone saves `decimals`, rounds a tie to the even number.
  const auto to_even = [](PaddleCall& c) {
    const double factor = std::pow(10.0, c.Real("decimals"));
    const Expr x = c.In();
    if (!x.is_float() && factor < 1)
      Fail(ErrorType::kUnimplemented, "integers cannot be rounded to negative decimals");
    return factor == 1 || !x.is_float() ? Round(x) : Round(x * factor) / factor;
  };
  ops.Add("round", PaddleLowering{PaddleLowerings::Giving(to_even), [](const PaddleCall& c) {
                                    return c.Int("decimals", INT64_MAX) != INT64_MAX;
                                  }});
  ops.Add("trunc", [](PaddleCall& c) {
    return CallAten("trunc", {{"self", c.In(c.Has("X") ? "X" : "Input")}});
  });
  ops.Add("atan2", [](PaddleCall& c) {
    return CallAten("atan2", {{"self", c.In(c.Has("X") ? "X" : "X1")},
                              {"other", c.In(c.Has("Y") ? "Y" : "X2")}});
  });
  ops.Add("lerp", [](PaddleCall& c) { return c.In() + (c.In("Y") - c.In()) * c.In("Weight"); });
  ops.Add("elementwise_fmax elementwise_fmin", [](PaddleCall& c) {
    const Expr x = c.In();
    const Expr y = c.In("Y");
    return Where((c.op() == "elementwise_fmax" ? x >= y : x <= y) | ~Equal(y, y), x, y);
  });
}

}  // namespace shakedown
