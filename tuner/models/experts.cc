#include "tuner/models/experts.h"

#include <algorithm>

namespace shakedown {

bool MixtureOfExperts::IsIn(int64_t layer) const {
  return layers_.experts > 0 && (layer + 1) % layers_.sparse_step == 0 &&
         std::ranges::count(layers_.dense_layers, layer) == 0;
}

ValueId MixtureOfExperts::Apply(const std::string& name, ValueId x) {
  const InModule scope(model_, name);
  Builder& main = model_.main();
  const ValueId scores = model_.Project(name + ".gate", x, layers_.experts, sizes_.deviation);
  const ValueId probabilities = main.Emit("softmax", {{"X", scores}});
  const Values top =
      Flatten(main.Add("top_k_v2", {{"X", probabilities}}, {{"k", layers_.chosen}}).op().outputs);
  ValueId weights = top[0];
  if (layers_.renormalizes) {
    const ValueId total =
        main.Emit("reduce_sum", {{"X", weights}}, {{"dim", Ints{2}}, {"keep_dim", true}});
    weights = main.Emit("elementwise_div", {{"X", weights}, {"Y", total}});
  }
  if (layers_.balancing_coefficient > 0) {
    ++routers_;
    Accumulate(probabilities_, probabilities);
    const ValueId chosen = model_.Reshape(top[1], {0, -1});
    Accumulate(choices_, main.Emit("one_hot_v2", {{"X", chosen}}, {{"depth", layers_.experts}}));
  }

  const auto project = [&](const char* part, ValueId rows, int64_t outputs) {
    const Shape shape = {layers_.experts, outputs, main.TypeOf(rows).shape.back()};
    const ValueId stack = model_.NormalParameter(fmt::format("{}.experts.{}.weight", name, part),
                                                 shape, sizes_.deviation);
    return main.Emit("expert_matmul", {{"X", rows}, {"W", stack}, {"Experts", top[1]}});
  };
  const ValueId tokens = model_.Reshape(x, {0, 0, 1, -1});
  const ValueId gate = project("gate_proj", tokens, layers_.inner_dimension);
  const ValueId gated = ActivateAsGate(model_, sizes_.activation, gate,
                                       project("up_proj", tokens, layers_.inner_dimension));
  const ValueId results = project("down_proj", gated, sizes_.width);
  const ValueId weighted =
      main.Emit("elementwise_mul", {{"X", results}, {"Y", model_.Reshape(weights, {0, 0, 0, 1})}});
  return main.Emit("reduce_sum", {{"X", weighted}}, {{"dim", Ints{2}}});
}

void MixtureOfExperts::Accumulate(ValueId& total, ValueId per_token) {
  const ValueId own = model_.main().Emit("reduce_sum", {{"X", per_token}}, {{"dim", Ints{1}}});
  total = total == kNoValue ? own : model_.Add(total, own);
}

ValueId MixtureOfExperts::WithBalancingLoss(ValueId loss) {
  if (routers_ == 0) return loss;
  const InModule scope(model_, "balancing_loss");
  Builder& main = model_.main();
  const ValueId products = main.Emit("elementwise_mul", {{"X", choices_}, {"Y", probabilities_}});
  const auto rows = static_cast<double>(routers_ * sizes_.length);
  const double factor = layers_.balancing_coefficient * static_cast<double>(layers_.experts) /
                        (rows * rows * static_cast<double>(sizes_.batch));
  const ValueId total = main.Emit("reduce_sum", {{"X", products}}, {{"reduce_all", true}});
  return model_.Add(loss, model_.Scale(total, factor));
}

}  // namespace shakedown
