#include "ops/constant/constant.h"
#include "ops/random/family.h"
#include "ops/random/truncation.h"

namespace shakedown {
namespace {

OpDef RandomFill(std::string name, Attributes defaults, void (*check)(const OpView&)) {
  defaults.insert({{"shape", Ints()}, {"dtype", Code(DType::kFloat32)}, {"seed", 0}});
  return {.name = std::move(name),
          .inputs = ShapeInputs(),
          .outputs = {"Out"},
          .defaults = std::move(defaults),
          .fixed = {{"diag_num", 0}},
          .infer =
              [=](Inference& op) {
                check(op);
                const TensorType type = TypeFromAttributes(op);
                Require(IsFloat(type.dtype), "it cannot draw {}", Name(type.dtype));
                op.Set("Out", type);
              },
          .random = true};
}

}  // namespace

void DefineRandomFills(OpRegistry& ops) {
  ops.Add(RandomFill("uniform_random", {{"min", -1.0}, {"max", 1.0}}, [](const OpView& op) {
    Require(op.Real("min") <= op.Real("max"), "min {} is above max {}", op.Real("min"),
            op.Real("max"));
  }));
  ops.Add(RandomFill("gaussian_random", {{"mean", 0.0}, {"std", 1.0}}, [](const OpView& op) {
    Require(op.Real("std") >= 0, "std must not be negative, but is {}", op.Real("std"));
  }));
  ops.Add(RandomFill("truncated_gaussian_random",
                     {{"mean", 0.0}, {"std", 1.0}, {"a", 0.0}, {"b", 0.0}},
                     [](const OpView& op) { Truncation::Of(op); }));
}

}  // namespace shakedown
