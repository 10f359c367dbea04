#include "graph/backward.h"
#include "tuner/models/model_builder.h"

namespace shakedown {
namespace {

constexpr float kBeta1 = 0.9F;
constexpr float kBeta2 = 0.999F;

ValueId Constant(Builder& main, double value) {
  return main.Emit("fill_constant", {}, {{"shape", Ints{1}}, {"value", static_cast<float>(value)}});
}

ValueId Apply(Builder& main, std::string_view op, ValueId x, ValueId y) {
  return main.Emit(op, {{"X", x}, {"Y", y}});
}

// With warm-up, step s (from 0) runs at (s + 1) / steps of the full rate.
ValueId LearningRate(ModelBuilder& model, const Recipe& recipe) {
  Builder& main = model.main();
  const ValueId rate = model.FilledState("learning_rate", {1}, recipe.learning_rate);
  if (recipe.lr_warmup_steps == 0) return rate;
  const ValueId steps = main.Emit("increment", {{"X", model.FilledState("steps_taken", {1}, 0)}});
  main.Store("steps_taken", steps);
  const ValueId warmup = Constant(main, static_cast<double>(recipe.lr_warmup_steps));
  const ValueId share =
      Apply(main, "elementwise_div", Apply(main, "elementwise_min", steps, warmup), warmup);
  return Apply(main, "elementwise_mul", rate, share);
}

void ClipByGlobalNorm(Builder& main, double limit, Values& gradients) {
  Values squares;
  for (const ValueId gradient : gradients) {
    squares.push_back(main.Emit("squared_l2_norm", {{"X", gradient}}));
  }
  const ValueId norm =
      main.Name(main.Emit("sqrt", {{"X", main.Emit("sum", {{"X", squares}})}}), "gradient_norm");
  const ValueId bound = Constant(main, limit);
  const ValueId factor =
      Apply(main, "elementwise_div", bound, Apply(main, "elementwise_max", norm, bound));
  for (ValueId& gradient : gradients) gradient = Apply(main, "elementwise_mul", gradient, factor);
}

void Update(ModelBuilder& model, const Recipe& recipe, ValueId rate, ValueId parameter,
            ValueId gradient) {
  Builder& main = model.main();
  const std::string name = main.program().name(parameter);
  const Shape shape = main.TypeOf(parameter).shape;
  const bool decoupled = recipe.optimizer == "adamw";
  const auto decay =
      static_cast<float>(shape.size() < 2 ? 0 : recipe.weight_decay.value_or(decoupled ? 0.01 : 0));
  Attributes attributes;
  if (decoupled) {
    attributes = {{"with_decay", decay > 0}, {"coeff", decay}};
  } else if (decay > 0) {
    const ValueId pull = main.Emit("scale", {{"X", parameter}}, {{"scale", decay}});
    gradient = main.Emit("sum", {{"X", Values{gradient, pull}}});
  }

  Arguments inputs = {{"Param", parameter}, {"Grad", gradient}, {"LearningRate", rate}};
  std::map<std::string, std::string> updated = {{"Param", name}};
  const auto keep = [&](const char* slot, const char* suffix, const Shape& size, double start) {
    updated[slot] = name + suffix;
    inputs.emplace_back(slot, model.FilledState(name + suffix, size, start));
  };
  if (recipe.optimizer == "momentum") keep("Velocity", ".velocity", shape, 0);
  if (recipe.optimizer.starts_with("adam")) {
    attributes.insert({{"beta1", kBeta1}, {"beta2", kBeta2}});
    keep("Moment1", ".moment1", shape, 0);
    keep("Moment2", ".moment2", shape, 0);
    keep("Beta1Pow", ".beta1_pow", {1}, kBeta1);
    keep("Beta2Pow", ".beta2_pow", {1}, kBeta2);
  }
  const OpView op = main.Add(recipe.optimizer, inputs, attributes);
  for (const auto& [slot, variable] : updated) main.Store(variable, op.Operand(slot + "Out"));
}

}  // namespace

void AppendTraining(ModelBuilder& model, ValueId loss, const Recipe& recipe) {
  const std::string& optimizer = recipe.optimizer;
  Require(
      optimizer == "adamw" || optimizer == "adam" || optimizer == "momentum" || optimizer == "sgd",
      "there is no optimizer '{}'; there are adamw, adam, momentum and sgd", optimizer);
  Builder& main = model.main();
  Values gradients = AppendBackward(main, loss, model.parameters());
  main.SetRole(Role::kOptimize);
  const ValueId rate = LearningRate(model, recipe);
  if (recipe.clip_norm > 0) ClipByGlobalNorm(main, recipe.clip_norm, gradients);
  for (size_t i = 0; i < gradients.size(); ++i) {
    Update(model, recipe, rate, model.parameters()[i], gradients[i]);
  }
}

}  // namespace shakedown
