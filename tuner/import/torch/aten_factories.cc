// Lowers the ops that make a tensor from numbers or from random draws.
#include <cmath>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

Shape ShapeOfNew(AtenCall& c) {
  c.Ignore({"stride", "physical_layout"});
  return c.Has("size") ? c.IntList("size") : c.Has("self") ? c.Self().shape() : Shape();
}

// A tensor made like another is sharded as that one is. The contents of an empty one are zeros.
Expr Filled(AtenCall& c, double value) {
  if (c.Has("size") || !c.Has("self")) return c.builder().Full(ShapeOfNew(c), value, c.dtype());
  if (!c.builder().Varies(c.Self())) return c.builder().Full(c.Self().shape(), value, c.dtype());
  return Apply("fill_any_like", c.Self(), {{"dtype", Code(c.dtype())}, {"value", value}});
}

Expr FilledWith(AtenCall& c, const char* name) {
  return c.IsScalar(name) && std::abs(c.Real(name)) != 0x1p63
             ? Filled(c, c.Real(name))
             : Expand(c.Operand(name), ShapeOfNew(c));
}

Expr Linspace(AtenCall& c) {
  const Expr start = Float(c.Tensor("start"));
  const Expr end = Float(c.Tensor("end"));
  const int64_t count = c.Int("steps");
  if (count == 1) return Reshape(start, {1});
  // As in PyTorch, the second half counts back from the end.
  const auto last = static_cast<double>(count - 1);
  const Expr places = Float(c.builder().Arange(count));
  const Expr step = (end - start) / last;
  return Where(places < last / 2, start + step * places, end - step * (last - places));
}

Expr Uniform(AtenCall& c, const Shape& shape, double low = 0, double high = 1) {
  return c.builder().Emit("uniform_random", {}, {{"shape", shape}, {"min", low}, {"max", high}});
}

Expr Gaussian(AtenCall& c, const Shape& shape) {
  return c.builder().Emit("gaussian_random", {}, {{"shape", shape}});
}

Expr Normal(AtenCall& c) {
  const Expr mean = c.Has("mean") ? c.Operand("mean") : c.builder().Full({}, 0, DType::kFloat32);
  const Expr deviation = c.Has("std") ? c.Operand("std") : c.builder().Full({}, 1, DType::kFloat32);
  return Detach(
      mean + deviation *
                 Gaussian(c, Broadcast(ShapeOfNew(c), Broadcast(mean.shape(), deviation.shape()))));
}

void AddDraws(AtenLowerings& ops) {
  ops.Add("rand rand_like uniform", [](AtenCall& c) {
    return Uniform(c, ShapeOfNew(c), c.Real("from", 0), c.Real("to", 1));
  });
  ops.Add("randn randn_like", [](AtenCall& c) { return Gaussian(c, ShapeOfNew(c)); });
  ops.Add("normal normal_functional", Normal);
  ops.Add("exponential", [](AtenCall& c) {
    return Apply("log1p", -Uniform(c, ShapeOfNew(c))) / -c.Real("lambd", 1);
  });
  ops.Add("randint randint_like", [](AtenCall& c) {
    const double count = c.Real("high") - c.Real("low", 0);
    if (count > 0x1p24)
      Fail(ErrorType::kUnimplemented, "a range of more than 2^24 integers is not supported");
    return AtMost(Cast(Uniform(c, ShapeOfNew(c), 0, count), DType::kInt64), count - 1) +
           c.Real("low", 0);
  });
  ops.Add("randperm", [](AtenCall& c) {
    return c.builder().EmitAll("argsort", {{"X", Uniform(c, {c.Int("n")}).id()}})[1];
  });
  ops.Add("bernoulli", [](AtenCall& c) {
    const Expr draws = Uniform(c, ShapeOfNew(c));
    return c.Has("p")                ? draws < c.Tensor("p")
           : c.overload() == "float" ? draws < 0.5
                                     : draws < c.Self();
  });
}

}  // namespace

void AddFactories(AtenLowerings& ops) {
  AddDraws(ops);
  ops.Add(
      "zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided new_empty_strided "
      "empty_permuted",
      [](AtenCall& c) { return Filled(c, 0); });
  ops.Add("ones ones_like new_ones", [](AtenCall& c) { return Filled(c, 1); });
  ops.Add("full full_like new_full", [](AtenCall& c) { return FilledWith(c, "fill_value"); });
  ops.Add("fill", [](AtenCall& c) { return FilledWith(c, "value"); });
  ops.Add("scalar_tensor", [](AtenCall& c) { return FilledWith(c, "s"); });
  ops.Add("arange", [](AtenCall& c) {
    return c.builder().Emit("range", {},
                            {{"start", c.Real("start", 0)},
                             {"end", c.Real("end")},
                             {"step", c.Real("step", 1)},
                             {"dtype", Code(c.dtype())}});
  });
  ops.Add("linspace", Linspace);
  ops.Add("logspace", [](AtenCall& c) {
    return Combine("elementwise_pow", c.builder().Full({}, c.Real("base", 10), DType::kFloat32),
                   Linspace(c));
  });
  ops.Add("eye", [](AtenCall& c) {
    return Equal(Unsqueeze(c.builder().Arange(c.Int("n")), 1),
                 c.builder().Arange(c.Int("m", c.Int("n"))));
  });
}

}  // namespace shakedown::aten
