#include "ops/optimizer/family.h"
#include "ops/optimizer/optimizer.h"

namespace shakedown {
namespace {

void PassGradientsOn(Inference& op) {
  op.RequireFloat("X");
  for (int i = 0; i < op.Count("X"); ++i) {
    Require(op.Type("X", i).dtype == op.Type("X").dtype, "X mixes {} with {}",
            Name(op.Type("X").dtype), Name(op.Type("X", i).dtype));
    op.Set("Out", op.Type("X", i));
  }
}

void InferUnscale(Inference& op) {
  PassGradientsOn(op);
  RequireOne(op, "Scale", DType::kFloat32);
  op.Set("FoundInfinite", {DType::kBool, {1}});
}

void InferScaleUpdate(Inference& op) {
  for (const char* count : {"incr_every_n_steps", "decr_every_n_nan_or_inf"}) {
    Require(op.Int(count) > 0, "{} must be positive", count);
  }
  Require(op.Real("incr_ratio") >= 1, "incr_ratio must be at least 1");
  Require(op.Real("decr_ratio") > 0 && op.Real("decr_ratio") <= 1, "decr_ratio must be in (0, 1]");
  PassGradientsOn(op);
  RequireOne(op, "FoundInfinite", DType::kBool);
  RequireOne(op, "PrevLossScaling", DType::kFloat32);
  RequireOne(op, "InGoodSteps", DType::kInt32);
  RequireOne(op, "InBadSteps", DType::kInt32);
  op.Set("LossScaling", op.Type("PrevLossScaling"));
  op.Set("OutGoodSteps", op.Type("InGoodSteps"));
  op.Set("OutBadSteps", op.Type("InBadSteps"));
}

}  // namespace

void DefineLossScaling(OpRegistry& ops) {
  // Divides each X by Scale, and tells whether any result is not finite.
  ops.Add({.name = "check_finite_and_unscale",
           .inputs = {Slot("X").Variadic(), Slot("Scale").Fp32().Typically(1, 1)},
           .outputs = {Slot("Out").Variadic(), "FoundInfinite"},
           .infer = InferUnscale,
           .overwrites = {{"Out", "X"}}});

  // After an overflow each X becomes zeros.
  ops.Add({.name = "update_loss_scaling",
           .inputs = {Slot("X").Variadic(), "FoundInfinite", Slot("PrevLossScaling").Fp32(),
                      "InGoodSteps", "InBadSteps"},
           .outputs = {Slot("Out").Variadic(), "LossScaling", "OutGoodSteps", "OutBadSteps"},
           .defaults = {{"incr_every_n_steps", 1000},
                        {"decr_every_n_nan_or_inf", 2},
                        {"incr_ratio", 2.0},
                        {"decr_ratio", 0.5},
                        {"stop_update", false}},
           .infer = InferScaleUpdate,
           .overwrites = {{"Out", "X"},
                          {"LossScaling", "PrevLossScaling"},
                          {"OutGoodSteps", "InGoodSteps"},
                          {"OutBadSteps", "InBadSteps"}}});
}

}  // namespace shakedown
