#pragma once

#include "graph/op_def.h"

namespace shakedown {

// What the optimizers share: the inputs Param, Grad and LearningRate, then `moments`, shaped like
// Param, and `scalars`. Param and each of those is updated through an output "<name>Out".
OpDef OptimizerDef(std::string name, const Strings& moments, const Strings& scalars,
                   Attributes defaults);

}  // namespace shakedown
