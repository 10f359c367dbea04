// Provides what the optimizers' definitions and kernels share. An update may run in place, and a
// skipped one leaves every variable as it was.

#pragma once

#include "runtime/kernel.h"

namespace shakedown {

// One number of any rank, if the slot is given.
void RequireOne(const Inference& op, std::string_view slot, DType dtype);

// What the optimizers share: the inputs Param, Grad and LearningRate, then `moments`, shaped like
// Param, and `scalars`. Param and each of those is updated through an output "<name>Out",
// unless the optional input SkipUpdate is true. Given HalfParam, which is a copy of Param in half
// precision, HalfParamOut is the same of ParamOut.
OpDef OptimizerDef(std::string name, const Strings& moments, const Strings& scalars,
                   Attributes defaults);

// A `supports` function for the CPU: all of the op's numbers but HalfParam are fp32.
bool UpdatesInFp32(const OpView& op);
// For the CPU: runs `update` unless SkipUpdate is true, and then writes HalfParamOut.
Launch CompleteUpdate(const Binding& op, Launch update);

// How many parameters one launch on a GPU updates. Their addresses fill its 4 KiB of arguments.
constexpr int kUpdatesInOneLaunch = 25;

}  // namespace shakedown
