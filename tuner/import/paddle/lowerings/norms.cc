// Lowers the normalization layers that we lack.

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

double EpsilonOf(const PaddleCall& c) {
  const double epsilon = c.Real("epsilon", 1e-5);
  Require(epsilon >= 0, "epsilon cannot be {}", epsilon);
  return epsilon;
}

Expr GroupNorm(PaddleCall& c) {
  const Expr x = ToChannelsFirst(c, c.In());
  const int64_t groups = c.op() == "group_norm" ? c.Size("groups") : x.size(1);
  Require(x.size(1) % groups == 0, "{} channels do not make {} groups", x.size(1), groups);
  return FromChannelsFirst(c, CallAten("group_norm", {{"input", x},
                                                      {"num_groups", groups},
                                                      {"weight", c.Optional("Scale")},
                                                      {"bias", c.Optional("Bias")},
                                                      {"eps", EpsilonOf(c)}}));
}

void BatchNormWithoutAffine(PaddleCall& c) {
  const Expr mean = c.In("Mean");
  const auto or_else = [&](const char* slot, double value) {
    return (c.Has(slot) ? c.In(slot) : FullLike(mean, value)).id();
  };
  const Exprs results = c.Plain("batch_norm", {{"X", c.In().id()},
                                               {"Scale", or_else("Scale", 1)},
                                               {"Bias", or_else("Bias", 0)},
                                               {"Mean", mean.id()},
                                               {"Variance", c.In("Variance").id()}});
  for (size_t i = 0;
       const char* slot : {"Y", "MeanOut", "VarianceOut", "SavedMean", "SavedVariance"})
    c.Set(slot, results[i++]);
}

// Local response normalization, over `n` neighbouring channels.
Expr NormalizeLocally(PaddleCall& c) {
  const Expr x = ToChannelsFirst(c, c.In());
  const int64_t count = c.Int("n", 5);
  Require(count > 0 && count % 2 == 1 && count < INT16_MAX, "n must be positive and odd, not {}",
          count);
  const Expr squares = Pad(Pow(x, 2), 1, count / 2, count / 2);
  const Expr sums =
      Sum(IndexSelect(squares, 1, WindowPlaces(c.builder(), x.size(1), count, 1, 1)), {2});
  return FromChannelsFirst(
      c, x * Pow(Affine(sums, c.Real("alpha", 1e-4), c.Real("k", 2)), -c.Real("beta", 0.75)));
}

// The power iteration starts from U and V in every step, and no gradient flows through it.
Expr SpectralNorm(PaddleCall& c) {
  constexpr int64_t kMostIterations = 1000;
  const Expr weight = c.In("Weight");
  const int64_t iterations = c.Int("power_iters", 1);
  Require(iterations >= 0 && iterations <= kMostIterations, "power_iters must be from 0 to {}",
          kMostIterations);
  const Expr matrix = Regroup(MoveDim(weight, c.Int("dim", 0), 0), 1, -1, {-1});
  const auto unit = [&](const Expr& vector) {
    return vector / (Sqrt(Sum(Pow(vector, 2))) + c.Real("eps", 1e-12));
  };
  Expr u = Reshape(c.In("U"), {-1, 1});
  Expr v = Reshape(c.In("V"), {1, -1});
  for (int64_t i = 0; i < iterations; ++i) {
    v = unit(Sum(Detach(matrix) * u, {0}, true));
    u = unit(Sum(Detach(matrix) * v, {1}, true));
  }
  return weight / Sum(matrix * Detach(u * v));
}

}  // namespace

void AddNormLowerings(PaddleLowerings& ops) {
  ops.Add("group_norm instance_norm", GroupNorm, "Y");
  ops.Add("batch_norm", PaddleLowering{BatchNormWithoutAffine, [](const PaddleCall& c) {
                                         return !c.Has("Scale") || !c.Has("Bias");
                                       }});
  ops.Add("affine_channel", [](PaddleCall& c) {
    const Expr x = c.In();
    const int dim = c.ChannelsLast() ? -1 : 1;
    return x * Along(c.In("Scale"), dim, x.rank()) + Along(c.In("Bias"), dim, x.rank());
  });
  ops.Add("lrn", NormalizeLocally);
  ops.Add("spectral_norm", SpectralNorm);
}

}  // namespace shakedown
