#include "ops/optimizer/family.h"
#include "ops/optimizer/optimizer.h"

namespace shakedown {
namespace {

// Beta1Pow and Beta2Pow hold the betas to the power of the step, counted from 1.
OpDef Adam(std::string name, Attributes defaults) {
  defaults.insert({{"beta1", 0.9F}, {"beta2", 0.999F}, {"epsilon", 1e-8F}});
  OpDef def = OptimizerDef(std::move(name), {"Moment1", "Moment2"}, {"Beta1Pow", "Beta2Pow"},
                           std::move(defaults));
  // Paddle's CPU and GPU kernels disagree on what lr_ratio scales.
  def.fixed = {
      {"lr_ratio", 1.0}, {"amsgrad", false}, {"use_global_beta_pow", false}, {"lazy_mode", false}};
  def.infer = [infer = def.infer](Inference& op) {
    for (const char* beta : {"beta1", "beta2"}) {
      Require(op.Real(beta) >= 0 && op.Real(beta) < 1, "{} must be in [0, 1), not {}", beta,
              op.Real(beta));
    }
    Require(op.Real("epsilon") >= 0, "epsilon must not be negative");
    infer(op);
  };
  return def;
}

}  // namespace

void DefineAdam(OpRegistry& ops) {
  ops.Add(Adam("adam", {}));
  ops.Add(Adam("adamw", {{"with_decay", false}, {"coeff", 0.01F}}));
}

}  // namespace shakedown
