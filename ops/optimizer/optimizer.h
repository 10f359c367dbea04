#pragma once

#include "runtime/kernel.h"

namespace shakedown {

// One number of any rank, if the slot is given.
void RequireOne(const Inference& op, std::string_view slot, DType dtype);

// What the optimizers share: the inputs Param, Grad and LearningRate, then `moments`, shaped like
// Param, and `scalars`. Param and each of those is updated through an output "<name>Out",
// unless the optional input SkipUpdate is true.
OpDef OptimizerDef(std::string name, const Strings& moments, const Strings& scalars,
                   Attributes defaults);

// For the CPU, which can read SkipUpdate before it launches anything.
Launch UnlessSkipped(const Binding& op, Launch update);

}  // namespace shakedown
