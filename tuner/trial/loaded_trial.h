// Turns a trial context into verified programs, with the data and weights that they read. The main
// program is unrolled by its pipeline schedule, so it is one complete step. LoadTrial also
// guarantees that the startup program or the weights initialize every variable that the step reads.
// The programs point into the registry, which must outlive them.

#pragma once

#include "graph/program.h"
#include "tuner/format/context.h"
#include "tuner/format/saved_programs.h"
#include "tuner/import/paddle/weights.h"

namespace shakedown {

struct LoadedTrial {
  Program startup;
  // A whole step, which starts with a `read` op. If there is a loss, that is its last output.
  Program main;
  // The same as it is stored: with feeds, and not unrolled. FusedProgram makes the step that runs.
  Program stored_main;
  // One field for each output of `read`, in order, with every range filled in.
  DatasetSpec dataset;
  SavedWeights weights;
  bool synthetic_weights = false;
};

// All but the weights, and so with no file read. `saved` are the context's programs.
LoadedTrial LoadPrograms(const SavedPrograms& saved, const TrialContext& context,
                         const OpRegistry& registry, const fs::path& folder = {},
                         bool forward_only = false);
// `folder` is where the context's relative paths start.
LoadedTrial LoadTrial(const TrialContext& context, const fs::path& folder,
                      const OpRegistry& registry);

int64_t ParameterCount(const Program& program);

}  // namespace shakedown
