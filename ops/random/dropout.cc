#include "ops/random/dropout.h"

#include "graph/gradient_builder.h"
#include "ops/random/family.h"

namespace shakedown {

DropoutRule DropoutRule::Of(const AttributeView& op) {
  const float chance = op.Float("dropout_prob");
  const std::string& mode = op.String("dropout_implementation");
  const bool upscale = mode == "upscale_in_train";
  Require(chance >= 0 && chance <= 1, "dropout_prob must be in [0, 1], not {}", chance);
  Require(upscale || mode == "downgrade_in_infer", "there is no dropout_implementation '{}'", mode);
  if (op.Bool("is_test")) return {0, upscale ? 1 : 1 - chance};
  return {chance, upscale && chance < 1 ? 1 / (1 - chance) : 1};
}

void DefineDropout(OpRegistry& ops) {
  const Attributes defaults = {{"dropout_prob", 0.5},
                               {"is_test", false},
                               {"dropout_implementation", "downgrade_in_infer"},
                               {"fix_seed", false},
                               {"seed", 0}};
  ops.Add({.name = "dropout",
           .inputs = {"X"},
           .outputs = {"Out", "Mask"},
           .defaults = defaults,
           .infer =
               [](Inference& op) {
                 DropoutRule::Of(op);
                 op.RequireFloat("X");
                 op.Set("Out", op.Type("X"));
                 op.Set("Mask", {DType::kUint8, op.Dims("X")});
               },
           .gradient = UseGradOp,
           .sharding =
               [](const OpView& op) {
                 return ElementwiseSharding(op, {"X", "Out", "Mask"});
               },
           .overwrites = {{"Out", "X"}},
           .keeps_zeros = true,
           .random = true,
           .traits = {Trait::kElementwise}});

  ops.Add({.name = "dropout_grad",
           .inputs = {"Mask", "Out@GRAD"},
           .outputs = {"X@GRAD"},
           .defaults = defaults,
           .infer =
               [](Inference& op) {
                 DropoutRule::Of(op);
                 op.RequireFloat("Out@GRAD");
                 op.RequireType("Mask", {DType::kUint8, op.Dims("Out@GRAD")});
                 op.Set("X@GRAD", op.Type("Out@GRAD"));
               },
           .sharding =
               [](const OpView& op) {
                 return ElementwiseSharding(op, {"Mask", "Out@GRAD", "X@GRAD"});
               },
           .overwrites = {{"X@GRAD", "Out@GRAD"}},
           .keeps_zeros = true,
           .traits = {Trait::kElementwise}});
}

}  // namespace shakedown
