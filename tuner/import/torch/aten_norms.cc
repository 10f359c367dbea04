// Lowers the normalization layers.
#include <cfloat>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

Values IdsOf(const Expr& optional) {
  return optional ? Values{Reshape(optional, {-1}).id()} : Values();
}

// Over the last dimension: the result, the mean and the inverse of the deviation.
Exprs NormalizeRows(const Expr& x, const Expr& weight, const Expr& bias, double epsilon) {
  const Expr rows = x.rank() == 1 ? Unsqueeze(x, 0) : x;
  const Expr result = x.builder().Emit(
      "layer_norm", {{"X", rows.id()}, {"Scale", IdsOf(weight)}, {"Bias", IdsOf(bias)}},
      {{"begin_norm_axis", rows.rank() - 1}, {"epsilon", static_cast<float>(epsilon)}});
  const Expr mean = Mean(Detach(x), {-1});
  return {result, mean, Pow(Mean(Pow(Detach(x) - Unsqueeze(mean, -1), 2), {-1}) + epsilon, -0.5)};
}

Expr FlatNormalizedDims(AtenCall& c) {
  return Regroup(c.Self(), -std::ssize(c.IntList("normalized_shape")), -1, {-1});
}

Exprs LayerNorm(AtenCall& c) {
  Exprs results = NormalizeRows(FlatNormalizedDims(c), c.Tensor("weight"), c.Tensor("bias"),
                                c.Real("eps", 1e-5));
  Shape per_row = results[1].shape();
  per_row.resize(c.Self().rank(), 1);
  return {Reshape(results[0], c.Self().shape()), Reshape(results[1], per_row),
          Reshape(results[2], per_row)};
}

Expr RmsNorm(AtenCall& c) {
  const Expr x = FlatNormalizedDims(c);
  const Expr weight =
      c.Has("weight") ? c.Tensor("weight") : c.builder().Full({x.size(-1)}, 1, DType::kFloat32);
  const double epsilon =
      c.Real("eps", c.meta().type == TorchDType::kDouble ? DBL_EPSILON : FLT_EPSILON);
  return Reshape(c.builder().Emit("rms_norm", {{"X", x.id()}, {"Scale", IdsOf(weight)}},
                                  {{"epsilon", static_cast<float>(epsilon)}}),
                 c.Self().shape());
}

Expr ScaleChannels(AtenCall& c, Expr x) {
  if (c.Has("weight")) x = x * Along(c.Tensor("weight"), 1, x.rank());
  return c.Has("bias") ? x + Along(c.Tensor("bias"), 1, x.rank()) : x;
}

Exprs NormalizeGroups(AtenCall& c, int64_t groups) {
  Exprs results =
      NormalizeRows(Regroup(c.Self(), 1, -1, {groups, -1}), {}, {}, c.Real("eps", 1e-5));
  results[0] = ScaleChannels(c, Reshape(results[0], c.Self().shape()));
  return results;
}

// The result, the saved statistics, and the new running ones.
Exprs BatchNorm(AtenCall& c, bool trains) {
  const Expr x = c.Self();
  const auto per_channel = [&](const char* name, double otherwise) {
    return (c.Has(name) ? c.Tensor(name)
                        : c.builder().Full({x.size(1)}, otherwise, DType::kFloat32))
        .id();
  };
  const Exprs results = c.builder().EmitAll("batch_norm",
                                            {{"X", x.id()},
                                             {"Scale", per_channel("weight", 1)},
                                             {"Bias", per_channel("bias", 0)},
                                             {"Mean", per_channel("running_mean", 0)},
                                             {"Variance", per_channel("running_var", 1)}},
                                            {{"momentum", 1 - c.Real("momentum")},
                                             {"epsilon", c.Real("eps")},
                                             {"use_global_stats", !trains},
                                             {"trainable_statistics", !c.Has("running_mean")},
                                             {"unbiased_running_variance", true}});
  if (trains && c.Has("running_mean") && !c.op().ends_with("functional")) {
    c.Write("running_mean", Detach(results[1]));
    c.Write("running_var", Detach(results[2]));
  }
  if (!trains) return {results[0], {}, {}, {}, {}};
  return {results[0], Detach(results[3]), Detach(results[4]), Detach(results[1]),
          Detach(results[2])};
}

Expr InstanceNorm(AtenCall& c) {
  if (!c.Flag("use_input_stats")) return BatchNorm(c, false)[0];
  const double momentum = c.Real("momentum");
  const Exprs results = NormalizeGroups(c, c.Self().size(1));
  if (c.Has("running_mean") && c.Has("running_var")) {
    const Expr centred = Regroup(Detach(c.Self()), 2, -1, {-1}) - Unsqueeze(results[1], -1);
    const Expr variance = Sum(Pow(centred, 2), {-1}) / static_cast<double>(centred.size(-1) - 1);
    for (const auto& [name, now] :
         {std::pair("running_mean", results[1]), std::pair("running_var", variance)})
      c.Write(name, c.Tensor(name) * (1 - momentum) + Mean(now, {0}) * momentum);
  }
  return results[0];
}

}  // namespace

void AddNorms(AtenLowerings& ops) {
  ops.Add("layer_norm native_layer_norm", LayerNorm);
  ops.Add("rms_norm", RmsNorm);
  ops.Add("group_norm native_group_norm", [](AtenCall& c) {
    c.Ignore({"N", "C", "HxW"});
    return NormalizeGroups(c, c.Int(c.Has("group") ? "group" : "num_groups"));
  });
  ops.Add(
      "batch_norm native_batch_norm _native_batch_norm_legit _native_batch_norm_legit_functional "
      "_native_batch_norm_legit_no_training",
      [](AtenCall& c) { return BatchNorm(c, c.Flag("training")); });
  ops.Add("instance_norm", InstanceNorm);
  ops.Add("_weight_norm _weight_norm_interface", [](AtenCall& c) {
    const Expr direction = c.Tensor("v");
    Ints others = MovedOrder(direction.rank(), {}, {});
    if (c.Int("dim", 0) != -1) std::erase(others, direction.Dim(c.Int("dim", 0)));
    const Expr length = others.empty() ? Abs(direction) : VectorNorm(direction, 2, others, true);
    return Exprs{direction * (c.Tensor("g") / length), {}};
  });
}

}  // namespace shakedown::aten
