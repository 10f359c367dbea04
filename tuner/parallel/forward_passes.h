#pragma once

#include <set>
#include <string>

#include "graph/program.h"
#include "tuner/parallel/recompute.h"

namespace shakedown {

// The passes over the global forward program, in the order in which they run.

// Writes layer_norm out in plain ops, so that its sums can be split too.
Program DecomposeNorms(const Program& forward, const OpRegistry& registry);

// Cuts the program into stages of equal cost, and gives each op that depends on a parameter its
// stage. A stage reaches parameters through use_parameter, and the activations of the stage before
// it through an assign. `checkpoints` gets the first values of each stage, and of each of its
// segments.
Program AssignStages(const Program& forward, const OpRegistry& registry, int64_t stage_count,
                     int64_t segments_per_stage, Checkpoints& checkpoints);

// Runs matmuls in 16 bits, and the ops that follow them as far as their class allows.
Program Autocast(const Program& forward, const OpRegistry& registry, DType precision);

}  // namespace shakedown
