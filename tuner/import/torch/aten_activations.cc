// Lowers the activation functions and the dropouts of torch.nn.functional.
#include <algorithm>
#include <cmath>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

Expr Elu(const Expr& x, double alpha, double scale, double input_scale) {
  if (input_scale == 1) return Apply("elu", x, {{"alpha", alpha}}) * scale;
  return Where(x > 0, x, Apply("expm1", AtMost(x, 0) * input_scale) * alpha) * scale;
}

Expr Softmax(AtenCall& c) {
  c.Ignore({"half_to_float"});
  const Expr x = Float(c.Self());
  const char* const op = c.op().ends_with("log_softmax") ? "log_softmax" : "softmax";
  const int64_t dim = c.Int("dim");
  if (x.rank() == 0) return Reshape(Apply(op, Reshape(x, {1})), {});
  if (c.op() != "_safe_softmax") return Apply(op, x, {{"axis", dim}});
  const Expr is_hidden = Reduce("reduce_all", x <= -INFINITY, {dim}, true);
  return Where(is_hidden, 0, Apply(op, Where(is_hidden, 0, x), {{"axis", dim}}));
}

double ChanceOf(AtenCall& c) {
  const double chance = c.Real("p");
  return c.Flag("train", true) ? chance : 0;
}

// 0 for what is dropped, and 1 / (1 - chance) for the rest. Whole channels go together in the
// feature dropouts.
Expr DropoutFactors(AtenCall& c) {
  Shape shape = c.Self().shape();
  if (c.op().starts_with("feature") && shape.size() > 2)
    std::fill(shape.begin() + 2, shape.end(), 1);
  return Dropout(c.builder().Full(shape, 1, DType::kFloat32), ChanceOf(c));
}

Expr AlphaDropout(AtenCall& c) {
  const double chance = ChanceOf(c);
  if (chance == 0) return c.ReturnSelf();
  if (chance == 1) return c.Self() * 0;
  const double dropped = kSeluAlpha * kSeluScale;
  const double scale = 1 / std::sqrt((dropped * dropped * chance + 1) * (1 - chance));
  return Affine(Where(DropoutFactors(c) > 0, c.Self(), -dropped), scale, scale * dropped * chance);
}

void AddDropouts(AtenLowerings& ops) {
  ops.Add("dropout", [](AtenCall& c) {
    return ChanceOf(c) == 0 ? c.ReturnSelf() : Dropout(c.Self(), ChanceOf(c));
  });
  ops.Add("native_dropout", [](AtenCall& c) {
    if (ChanceOf(c) == 0) return Exprs{c.Self(), FullLike(c.Self(), 1)};
    const Expr result = Dropout(c.Self(), ChanceOf(c));
    return Exprs{result, {c.builder(), c.builder().raw().program().ops.back().outputs[1][0]}};
  });
  ops.Add("feature_dropout", [](AtenCall& c) {
    return ChanceOf(c) == 0 ? c.ReturnSelf() : c.Self() * DropoutFactors(c);
  });
  ops.Add("alpha_dropout feature_alpha_dropout", AlphaDropout);
}

}  // namespace

void AddActivations(AtenLowerings& ops) {
  AddDropouts(ops);
  ops.Add("softmax _softmax _safe_softmax log_softmax _log_softmax", Softmax);
  ops.Add("relu", [](AtenCall& c) {
    return c.Self().is_float() ? Apply("relu", c.Self()) : AtLeast(c.Self(), 0);
  });
  ops.Add("relu6 silu mish", [](AtenCall& c) { return Apply(c.op(), c.Self()); });
  ops.Add("gelu", [](AtenCall& c) {
    return Apply("gelu", c.Self(), {{"approximate", c.Text("approximate") == "tanh"}});
  });
  ops.Add("leaky_relu", [](AtenCall& c) {
    return Apply("leaky_relu", c.Self(), {{"alpha", c.Real("negative_slope", 0.01)}});
  });
  ops.Add("hardswish", [](AtenCall& c) { return Apply("hard_swish", c.Self()); });
  ops.Add("hardsigmoid", [](AtenCall& c) {
    return Apply("hard_sigmoid", c.Self(), {{"slope", 1.0F / 6}});
  });
  ops.Add("hardtanh", [](AtenCall& c) {
    return Apply("clip", c.Self(), {{"min", c.Real("min_val", -1)}, {"max", c.Real("max_val", 1)}});
  });
  ops.Add("elu", [](AtenCall& c) {
    return Elu(c.Self(), c.Real("alpha", 1), c.Real("scale", 1), c.Real("input_scale", 1));
  });
  ops.Add("selu", [](AtenCall& c) { return Elu(c.Self(), kSeluAlpha, kSeluScale, 1); });
  ops.Add("celu",
          [](AtenCall& c) { return Elu(c.Self(), c.Real("alpha", 1), 1, 1 / c.Real("alpha", 1)); });
  ops.Add("softplus", [](AtenCall& c) {
    return Apply("softplus", c.Self(),
                 {{"beta", c.Real("beta", 1)}, {"threshold", c.Real("threshold", 20)}});
  });
  ops.Add("log_sigmoid", [](AtenCall& c) { return LogSigmoid(c.Self()); });
  ops.Add("threshold", [](AtenCall& c) {
    return Where(c.Self() <= c.Real("threshold"), c.Real("value"), c.Self());
  });
  ops.Add("hardshrink softshrink", [](AtenCall& c) {
    const Expr x = c.Self();
    const double margin = c.Real("lambd", 0.5);
    return Where(Abs(x) <= margin, 0, c.op() == "hardshrink" ? x : x - Apply("sign", x) * margin);
  });
  ops.Add("prelu _prelu_kernel", [](AtenCall& c) {
    const Expr x = c.Self();
    const Expr slopes = c.Tensor("weight");
    return Where(x > 0, x,
                 x * (c.op() != "prelu" ? slopes
                      : x.rank() < 2    ? Reshape(slopes, {})
                                        : Along(slopes, 1, x.rank())));
  });
  ops.Add("glu", [](AtenCall& c) {
    const int64_t dim = c.Int("dim", -1);
    const Exprs halves = Split(c.Self(), dim, Ints(2, c.Self().size(dim) / 2));
    return halves[0] * Sigmoid(halves[1]);
  });
}

}  // namespace shakedown::aten
