#include "ops/optimizer/family.h"
#include "ops/optimizer/optimizer.h"

namespace shakedown {

void DefineSgd(OpRegistry& ops) {
  ops.Add(OptimizerDef("sgd", {}, {}, {}));

  OpDef momentum = OptimizerDef("momentum", {"Velocity"}, {},
                                {{"mu", 0.9F},
                                 {"use_nesterov", false},
                                 {"regularization_method", ""},
                                 {"regularization_coeff", 0.0}});
  // Paddle's CPU kernel ignores rescale_grad and its GPU kernel does not.
  momentum.fixed = {{"rescale_grad", 1.0}};
  momentum.infer = [infer = momentum.infer](Inference& op) {
    const std::string& method = op.String("regularization_method");
    Require(method.empty() || method == "l2_decay", "there is no regularization_method '{}'",
            method);
    infer(op);
  };
  ops.Add(momentum);
}

}  // namespace shakedown
