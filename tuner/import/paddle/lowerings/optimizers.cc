// Lowers the optimizers that have no kernel. Each computes its direction with elementwise ops and
// ends in `sgd`, so the passes and the digest find its update like any other.

#include <cmath>

#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {
namespace {

class UpdateTerms {
 public:
  explicit UpdateTerms(PaddleCall& c)
      : parameter(c.In(c.Has("MasterParam") ? "MasterParam" : "Param")),
        gradient(c.In("Grad")),
        c_(c) {
    c.Ignore("Param");
  }

  Expr Scalar(const char* slot) const { return Reshape(Float(c_.In(slot)), {}); }
  Expr rate() const {
    return c_.Has("LearningRate") ? Scalar("LearningRate") : NumberFor(gradient, 1);
  }

  // Gives a variable of the optimizer's state its next value, and returns that.
  Expr Store(const std::string& slot, const Expr& value) {
    c_.Set(slot + "Out", Reshape(Skipping(c_.In(slot), value), c_.In(slot).shape()));
    return value;
  }
  Expr Average(const std::string& slot, double decay, const Expr& newest) {
    return Store(slot, c_.In(slot) * decay + newest * (1 - decay));
  }
  Expr Decay(const char* slot, double factor) { return Store(slot, Scalar(slot) * factor); }

  void Step(const Expr& size, const Expr& direction) {
    const Expr updated =
        c_.builder().Emit("sgd", {{"Param", parameter.id()},
                                  {"Grad", Skipping(NumberFor(direction, 0), direction).id()},
                                  {"LearningRate", Reshape(size, {1}).id()}});
    c_.Set("ParamOut", updated);
    if (c_.Has("MasterParam")) c_.Set("MasterParamOut", updated);
  }

  Expr parameter;
  Expr gradient;

 private:
  Expr Skipping(const Expr& old, const Expr& value) const {
    return c_.Has("SkipUpdate") ? Where(Reshape(c_.In("SkipUpdate"), {}), old, value) : value;
  }

  PaddleCall& c_;
};

double DecayOf(const PaddleCall& c, const std::string& name, double otherwise) {
  const double decay = c.Real(name, otherwise);
  Require(decay >= 0 && decay <= 1, "{} must be from 0 to 1, not {}", name, decay);
  return decay;
}

void Adagrad(PaddleCall& c, UpdateTerms& u) {
  const Expr squares = u.Store("Moment", c.In("Moment") + Pow(u.gradient, 2));
  u.Step(u.rate(), u.gradient / (Sqrt(squares) + c.Real("epsilon", 1e-6)));
}

void Adadelta(PaddleCall& c, UpdateTerms& u) {
  const double rho = DecayOf(c, "rho", 0.95);
  const double epsilon = c.Real("epsilon", 1e-6);
  const Expr squares = u.Average("AvgSquaredGrad", rho, Pow(u.gradient, 2));
  const Expr direction =
      Sqrt((c.In("AvgSquaredUpdate") + epsilon) / (squares + epsilon)) * u.gradient;
  u.Average("AvgSquaredUpdate", rho, Pow(direction, 2));
  u.Step(u.rate(), direction);
}

void Adamax(PaddleCall& c, UpdateTerms& u) {
  const Expr moment = u.Average("Moment", DecayOf(c, "beta1", 0.9), u.gradient);
  const Expr norm = u.Store(
      "InfNorm", AtLeast(Abs(u.gradient), Affine(c.In("InfNorm"), DecayOf(c, "beta2", 0.999),
                                                 c.Real("epsilon", 1e-8))));
  u.Step(u.rate() / (1 - u.Scalar("Beta1Pow")), moment / norm);
}

void RmsProp(PaddleCall& c, UpdateTerms& u) {
  const double decay = DecayOf(c, "decay", 0.9);
  Expr variance = u.Average("MeanSquare", decay, Pow(u.gradient, 2));
  if (c.Flag("centered")) {
    variance = variance - Pow(u.Average("MeanGrad", decay, u.gradient), 2);
  } else if (c.Has("MeanGrad")) {
    u.Store("MeanGrad", c.In("MeanGrad"));
  }
  const Expr step = u.rate() * u.gradient / Sqrt(variance + c.Real("epsilon", 1e-10));
  u.Step(NumberFor(step, 1), u.Store("Moment", c.In("Moment") * c.Real("momentum", 0) + step));
}

// The two moments of Adam and its relatives, before their bias is corrected.
struct AdamMoments {
  AdamMoments(PaddleCall& c, UpdateTerms& u)
      : beta1(DecayOf(c, "beta1", 0.9)),
        beta2(DecayOf(c, "beta2", 0.999)),
        epsilon(c.Real("epsilon", 1e-8)),
        first(u.Average("Moment1", beta1, u.gradient)),
        second(u.Average("Moment2", beta2, Pow(u.gradient, 2))) {}

  // The powers that are stored are those of this step.
  Expr Direction(UpdateTerms& u) const {
    u.Decay("Beta1Pow", beta1);
    u.Decay("Beta2Pow", beta2);
    return first / (1 - u.Scalar("Beta1Pow")) /
           (Sqrt(second / (1 - u.Scalar("Beta2Pow"))) + epsilon);
  }

  double beta1, beta2, epsilon;
  Expr first, second;
};

void AmsGrad(PaddleCall& c, UpdateTerms& u) {
  AdamMoments moments(c, u);
  moments.second = u.Store("Moment2Max", AtLeast(moments.second, c.In("Moment2Max")));
  const Expr direction = moments.Direction(u);
  u.Step(u.rate() * c.Real("lr_ratio", 1),
         c.Flag("with_decay") ? direction + u.parameter * c.Real("coeff") : direction);
}

void Lamb(PaddleCall& c, UpdateTerms& u) {
  const double decay = c.Real("weight_decay");
  const Expr direction = AdamMoments(c, u).Direction(u) + u.parameter * decay;
  if (decay <= 0 && !c.Flag("always_adapt")) return u.Step(u.rate(), direction);
  const Expr size = Sqrt(Sum(Pow(u.parameter, 2)));
  const Expr length = Sqrt(Sum(Pow(direction, 2)));
  u.Step(u.rate() * Where((size > 0) & (length > 0), size / length, 1), direction);
}

void NAdam(PaddleCall& c, UpdateTerms& u) {
  constexpr double kBase = 0.96;
  const AdamMoments moments(c, u);
  const double decay = c.Real("momentum_decay", 0.004);
  const auto advance = [&](const char* slot, const Expr& factor) {
    return u.Store(slot, c.In(slot) * factor);
  };
  const Expr power = Pow(advance("MomentumDecayPow", NumberFor(u.gradient, kBase)), decay);
  const Expr now = Affine(power, -0.5 * moments.beta1, moments.beta1);
  const Expr next = Affine(power, -0.5 * moments.beta1 * std::pow(kBase, decay), moments.beta1);
  const Expr product = advance("MuProduct", now);
  const Expr first =
      next * moments.first / (1 - product * next) + (1 - now) * u.gradient / (1 - product);
  const Expr second =
      moments.second / (1 - advance("Beta2Pow", NumberFor(u.gradient, moments.beta2)));
  u.Step(u.rate(), first / (Sqrt(second) + moments.epsilon));
}

void RAdam(PaddleCall& c, UpdateTerms& u) {
  const AdamMoments moments(c, u);
  const Expr first = moments.first / (1 - u.Store("Beta1Pow", c.In("Beta1Pow") * moments.beta1));
  const Expr power = u.Store("Beta2Pow", c.In("Beta2Pow") * moments.beta2);
  const double limit = 2 / (1 - moments.beta2) - 1;
  const Expr length =
      limit - u.Store("Rho", (c.In("Rho") * (moments.beta2 - power) + power) / (1 - power)) * 2;
  const Expr rectifier =
      Sqrt((length - 4) * (length - 2) / length * (limit / (limit - 4) / (limit - 2)));
  u.Step(
      u.rate(),
      Where(length > 5,
            first * rectifier * Sqrt(1 - power) / (Sqrt(moments.second) + moments.epsilon), first));
}

void AveragedSgd(PaddleCall& c, UpdateTerms& u) {
  const Expr total = u.Store("D", c.In("D") - c.In("Y") + u.gradient);
  u.Store("Y", u.gradient);
  u.Step(u.rate() / u.Scalar("N"), total);
}

void ResilientStep(PaddleCall& c, UpdateTerms& u) {
  const Expr agreement = u.gradient * c.In("Prev");
  const Expr etas = Reshape(c.In("Etas"), {2});
  const Expr range = Reshape(c.In("LearningRateRange"), {2});
  const Expr factor =
      Where(agreement > 0, Select(etas, 0, 1), Where(agreement < 0, Select(etas, 0, 0), 1));
  const Expr rates = u.Store(
      "LearningRate",
      AtMost(AtLeast(c.In("LearningRate") * factor, Select(range, 0, 0)), Select(range, 0, 1)));
  u.Step(NumberFor(rates, 1),
         Apply("sign", u.Store("Prev", Where(agreement < 0, 0, u.gradient))) * rates);
}

}  // namespace

void AddOptimizerLowerings(PaddleLowerings& ops) {
  const auto add = [&](std::string_view names, void (*update)(PaddleCall&, UpdateTerms&),
                       bool (*applies)(const PaddleCall&) = nullptr) {
    const auto lower = [update](PaddleCall& c) {
      UpdateTerms terms(c);
      update(c, terms);
    };
    ops.Add(names, PaddleLowering{lower, applies});
  };
  add("adagrad", Adagrad);
  add("adadelta", Adadelta);
  add("adamax", Adamax);
  add("rmsprop", RmsProp);
  add("lamb", Lamb);
  add("nadam", NAdam);
  add("radam", RAdam);
  add("asgd", AveragedSgd);
  add("rprop", ResilientStep);
  add("adam adamw", AmsGrad, [](const PaddleCall& c) { return c.Flag("amsgrad"); });
}

}  // namespace shakedown
