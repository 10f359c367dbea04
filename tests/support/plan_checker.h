#pragma once

#include <string>

#include "runtime/execution_plan.h"

namespace shakedown {

// Follows a plan through a model of the arena, sharing no code with the planner, and returns the
// first fault, or "" if there is none: each read must find the value's bytes intact, and each
// variable must end in its place. Conditional blocks are all run, all skipped, and mixed.
std::string FaultInPlan(const ExecutionPlan& plan);

}  // namespace shakedown
