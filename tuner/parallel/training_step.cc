#include "tuner/parallel/training_step.h"

#include <algorithm>
#include <limits>
#include <numbers>
#include <set>

#include "graph/backward.h"
#include "graph/passes/rewriter.h"
#include "tuner/format/loss_scaling.h"

namespace shakedown {
namespace {

// Good steps in a row after which the loss scale doubles, as in PyTorch.
constexpr double kGrowthSteps = 2000;

class Training {
 public:
  Training(Program startup, Program main, const Recipe& recipe, const OpRegistry& registry)
      : recipe_(recipe), startup_(registry, std::move(startup)), main_(registry, std::move(main)) {}

  void Differentiate(const std::optional<Program>& update, bool scales_loss) {
    std::set<std::string> wanted;
    for (const ValueId feed : update ? update->feeds : Values())
      wanted.insert(update->values[feed].gradient_of);
    for (const State& state : main_.program().state) {
      if (main_.program().IsTrainable(state) && (!update || wanted.contains(state.name)))
        parameters_.push_back(state.in);
    }
    // As in PyTorch and Paddle, a parameter with no gradient does not even decay.
    parameters_ = ReachedByGradient(main_.program(), main_.program().outputs.back(), parameters_);
    Require(
        !parameters_.empty(),
        "the loss depends on no parameter that trains: all are frozen, or behind stop_gradient");
    const ValueId scale = scales_loss ? Variable(kLossScale, {1}, recipe_.loss_scale) : kNoValue;
    gradients_ =
        AppendBackward(main_, main_.program().outputs.back(), parameters_, scale, Role::kOptimize);
    if (scales_loss) Unscale(scale);
  }

  void AppendRecipe() {
    const std::string& optimizer = recipe_.optimizer;
    Require(optimizer == "adamw" || optimizer == "adam" || optimizer == "momentum" ||
                optimizer == "sgd",
            "there is no optimizer '{}'; there are adamw, adam, momentum and sgd", optimizer);
    const ValueId rate = LearningRate();
    if (recipe_.clip_norm > 0) Clip();
    for (size_t i = 0; i < gradients_.size(); ++i) Update(rate, parameters_[i], gradients_[i]);
  }

  Program FinishStartup() { return std::move(startup_).Finish(); }
  Program FinishMain() { return std::move(main_).FinishUnverified(); }

  Program FinishWith(const Program& update) {
    const OpRegistry& registry = main_.registry();
    std::map<std::string, ValueId> gradients;
    for (const ValueId gradient : gradients_) gradients[main_.program().name(gradient)] = gradient;
    Rewriter rewriter(registry, update, {.start = FinishMain()});
    for (const ValueId feed : update.feeds) {
      if (!gradients.contains(update.name(feed))) {
        Fail(ErrorType::kUnimplemented,
             "the saved update reads {}, which is not a parameter's gradient; "
             "give --optimizer to use ours",
             update.name(feed));
      }
      rewriter.Alias(feed, gradients[update.name(feed)]);
    }
    return rewriter.Run([&](const Op& op) {
      if (IsConditional(op)) return rewriter.Copy(op);
      Arguments inputs = rewriter.InputsOf(op);
      if (!skips_.empty() && FindSlot(op.def->inputs, "SkipUpdate") >= 0)
        inputs.emplace_back("SkipUpdate", skips_);
      rewriter.Copy(op, inputs);
      // The gradient's name stays with the value that the backward pass produced.
      for (const ValueId output : Flatten(op.outputs)) {
        if (gradients.contains(update.name(output)))
          rewriter.builder().Name(rewriter.Mapped(output), update.name(output) + "@changed");
      }
    });
  }

 private:
  ValueId Variable(const std::string& name, const Shape& shape, double value) {
    startup_.Store(name, startup_.Emit("fill_constant", {},
                                       {{"shape", shape}, {"value", static_cast<float>(value)}}));
    return main_.Load(name, {DType::kFloat32, shape});
  }

  ValueId Constant(double value) {
    return main_.Emit("fill_constant", {},
                      {{"shape", Ints{1}}, {"value", static_cast<float>(value)}});
  }
  ValueId Apply(std::string_view op, ValueId x, ValueId y) {
    return main_.Emit(op, {{"X", x}, {"Y", y}});
  }
  ValueId Affine(ValueId x, double scale, double bias) {
    return main_.Emit("scale", {{"X", x}},
                      {{"scale", static_cast<float>(scale)}, {"bias", static_cast<float>(bias)}});
  }
  ValueId AsNumber(ValueId flag) {
    return main_.Emit("cast", {{"X", flag}},
                      {{"in_dtype", Code(DType::kBool)}, {"out_dtype", Code(DType::kFloat32)}});
  }

  ValueId SquaredNorm() {
    if (squared_norm_ != kNoValue) return squared_norm_;
    Values squares;
    for (const ValueId gradient : gradients_)
      squares.push_back(main_.Emit("squared_l2_norm", {{"X", gradient}}));
    return squared_norm_ = main_.Emit("sum", {{"X", squares}});
  }

  void Unscale(ValueId scale) {
    const ValueId inverse = Apply("elementwise_div", Constant(1), scale);
    for (ValueId& gradient : gradients_) {
      const std::string name = main_.program().name(gradient);
      const std::string variable = main_.program().values[gradient].gradient_of;
      gradient = main_.NameGradient(
          Apply("elementwise_mul", main_.Name(gradient, name + "@scaled"), inverse), variable);
    }
    // The norm is finite only if every gradient is.
    const ValueId finite =
        Apply("less_than", SquaredNorm(), Constant(std::numeric_limits<float>::max()));
    skips_ = {main_.Name(main_.Emit("logical_not", {{"X", finite}}), "overflowed")};

    const ValueId good = AsNumber(finite);
    const ValueId streak =
        Apply("elementwise_mul", Affine(Variable(kGoodSteps, {1}, 0), 1, 1), good);
    const ValueId grows = AsNumber(Apply("greater_equal", streak, Constant(kGrowthSteps)));
    main_.Store(kGoodSteps, Apply("elementwise_mul", streak, Affine(grows, -1, 1)));
    const ValueId factor = Apply("elementwise_add", Affine(good, 0.5, 0.5), grows);
    main_.Store(kSkippedSteps,
                Apply("elementwise_add", Variable(kSkippedSteps, {1}, 0), Affine(good, -1, 1)));
    main_.Store(kLossScale,
                Apply("elementwise_max", Apply("elementwise_mul", scale, factor), Constant(1)));
  }

  // Linear warm-up and then decay. Step s, from 0, runs at (s + 1) / warm-up of the full
  // rate, and the rate then reaches its minimum at the last step of the decay.
  ValueId LearningRate() {
    ValueId rate = Variable("learning_rate", {1}, recipe_.learning_rate);
    const auto warmup = static_cast<double>(recipe_.lr_warmup_steps);
    const auto decay = static_cast<double>(recipe_.lr_decay_steps);
    if (warmup == 0 && decay == 0) return rate;
    Require(decay == 0 || decay > warmup,
            "--lr_decay_steps {} must be more than --lr_warmup_steps {}", decay, warmup);
    const ValueId steps = main_.Emit("increment", {{"X", Variable("steps_taken", {1}, 0)}});
    main_.Store("steps_taken", steps);
    const auto share = [&](ValueId count, double of) {
      const ValueId total = Constant(of);
      return Apply("elementwise_div", Apply("elementwise_min", count, total), total);
    };
    if (warmup > 0) rate = Apply("elementwise_mul", rate, share(steps, warmup));
    if (decay > 0) {
      const ValueId left = Apply("elementwise_max", Affine(steps, -1, decay + 1), Constant(0));
      rate = Apply("elementwise_mul", rate, Decayed(share(left, decay - warmup)));
    }
    return main_.Name(rate, "scheduled_rate");
  }

  // The share of the full rate, given the share of the decay that is still to come.
  ValueId Decayed(ValueId left) {
    if (recipe_.lr_schedule == "cosine")
      left = Affine(main_.Emit("cos", {{"X", Affine(left, std::numbers::pi, 0)}}), -0.5, 0.5);
    if (recipe_.min_learning_rate == 0) return left;
    Require(recipe_.min_learning_rate <= recipe_.learning_rate,
            "--min_learning_rate {} is above the learning rate {}", recipe_.min_learning_rate,
            recipe_.learning_rate);
    const double least = recipe_.min_learning_rate / recipe_.learning_rate;
    return Affine(left, 1 - least, least);
  }

  void Clip() {
    const ValueId norm = main_.Name(main_.Emit("sqrt", {{"X", SquaredNorm()}}), "gradient_norm");
    const ValueId bound = Constant(recipe_.clip_norm);
    const ValueId factor = Apply("elementwise_div", bound, Apply("elementwise_max", norm, bound));
    for (ValueId& gradient : gradients_) gradient = Apply("elementwise_mul", gradient, factor);
  }

  void Update(ValueId rate, ValueId parameter, ValueId gradient) {
    const std::string name = main_.program().name(parameter);
    const Shape shape = main_.TypeOf(parameter).shape;
    const bool decoupled = recipe_.optimizer == "adamw";
    const auto decay = static_cast<float>(
        shape.size() < 2 ? 0 : recipe_.weight_decay.value_or(decoupled ? 0.01 : 0));
    Attributes attributes;
    if (decoupled) {
      attributes = {{"with_decay", decay > 0}, {"coeff", decay}};
    } else if (decay > 0) {
      gradient = main_.Emit("sum", {{"X", Values{gradient, Affine(parameter, decay, 0)}}});
    }

    Arguments inputs = {
        {"Param", parameter}, {"Grad", gradient}, {"LearningRate", rate}, {"SkipUpdate", skips_}};
    std::map<std::string, std::string> updated = {{"Param", name}};
    const auto keep = [&](const char* slot, const char* suffix, const Shape& size, double start) {
      updated[slot] = name + suffix;
      inputs.emplace_back(slot, Variable(name + suffix, size, start));
    };
    if (recipe_.optimizer == "momentum") keep("Velocity", ".velocity", shape, 0);
    if (recipe_.optimizer.starts_with("adam")) {
      const auto beta1 = static_cast<float>(recipe_.adam_beta1);
      const auto beta2 = static_cast<float>(recipe_.adam_beta2);
      attributes.insert({{"beta1", beta1},
                         {"beta2", beta2},
                         {"epsilon", static_cast<float>(recipe_.adam_epsilon)}});
      keep("Moment1", ".moment1", shape, 0);
      keep("Moment2", ".moment2", shape, 0);
      keep("Beta1Pow", ".beta1_pow", {1}, beta1);
      keep("Beta2Pow", ".beta2_pow", {1}, beta2);
    }
    const OpView op = main_.Add(recipe_.optimizer, inputs, attributes);
    for (const auto& [slot, variable] : updated) main_.Store(variable, op.Operand(slot + "Out"));
  }

  const Recipe& recipe_;
  Builder startup_;
  Builder main_;
  Values parameters_;
  Values gradients_;
  ValueId squared_norm_ = kNoValue;
  // Empty without loss scaling.
  Values skips_;
};

}  // namespace

void AppendTraining(Program& startup, Program& main, const std::optional<Program>& update,
                    const Recipe& recipe, bool scales_loss, const OpRegistry& registry) {
  Training training(std::move(startup), std::move(main), recipe, registry);
  training.Differentiate(update, scales_loss);
  if (!update) training.AppendRecipe();
  startup = training.FinishStartup();
  main = update ? training.FinishWith(*update) : training.FinishMain();
}

}  // namespace shakedown
