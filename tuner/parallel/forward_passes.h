#pragma once

#include <set>
#include <string>

#include "graph/program.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// The passes over the global forward program, in the order in which they run.

// Writes layer_norm out in plain ops, so that its sums can be split too.
Program DecomposeNorms(const Program& forward, const OpRegistry& registry);

struct StagedProgram {
  // Ops that depend on a parameter have a stage. A stage reaches parameters through use_parameter,
  // and the activations of the stage before it through an assign.
  Program program;
  // Where recomputation starts from.
  std::set<std::string, std::less<>> checkpoints;
};

StagedProgram AssignStages(const Program& forward, const OpRegistry& registry,
                           const Strategy& strategy);

// Runs matmuls in 16 bits, and the ops that follow them as far as their class allows.
Program Autocast(const Program& forward, const OpRegistry& registry, DType precision);

}  // namespace shakedown
