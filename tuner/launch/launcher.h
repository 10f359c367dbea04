#pragma once

#include <vector>

#include "graph/files.h"
#include "tuner/trial/result.h"

namespace shakedown {

// The shakedown-trial that is installed beside the running program.
fs::path TrialProgram();

// Starts `program` once for each context, waits for all of them, and returns the run's result.
// Only rank 0 keeps standard error. A signal to stop is passed on, and no rank outlives the call.
TrialResult LaunchRanks(const fs::path& program, const std::vector<fs::path>& contexts,
                        const RunSettings& settings, const fs::path& result_file);

}  // namespace shakedown
