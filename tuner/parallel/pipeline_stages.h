#pragma once

#include <vector>
#include "graph/program.h"

namespace shakedown {

struct PipelinePrograms {
  // By pipeline rank. Each has the ops of its stages, with their sends and receives.
  std::vector<Program> programs;
  // The pipeline ranks that the process group `first_group + i` joins. The first has them all.
  std::vector<std::vector<int>> groups;
};

// Gives each pipeline rank the ops of its stages, and those without a stage that it needs. An
// update runs wherever its gradient is. A sum over several ranks, such as a tied weight's gradient,
// becomes an all-reduce among them.
PipelinePrograms SplitPipeline(Program program, const OpRegistry& registry,
                               const std::vector<int>& rank_of_stage, int64_t first_group);

}  // namespace shakedown
