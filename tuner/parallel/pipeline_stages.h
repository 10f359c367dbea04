#pragma once

#include <set>
#include <vector>

#include "graph/program.h"

namespace shakedown {

struct Stages {
  // Each receives at the start of its forward and backward ops, and sends at their end.
  std::vector<Program> programs;
  // The stages that ring kPipelineRing + i joins. The first has them all.
  std::vector<std::vector<int>> group_ids;
};

// Gives each stage its ops, and those without a stage that it needs. An update runs wherever its
// gradient is, and a sum of terms from several stages becomes an all-reduce among them.
Stages SplitStages(const Program& program, const OpRegistry& registry, int count);

}  // namespace shakedown
