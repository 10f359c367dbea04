#pragma once

#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

// One call of shakedown-trial.
struct TrialRequest {
  // Empty takes the launcher's, or else the context's.
  std::optional<int> rank;
  // Empty takes the launcher's local rank, or else 0.
  std::optional<int> device_id;
  // Or the trial's folder.
  fs::path context_file;
  // Empty takes the context's.
  fs::path result_file;
  RunSettings settings;
  Strings command;
  // A fault in the command line, which is then reported in place of running.
  std::optional<Error> usage_error;
  // Processes that a launcher starts beyond the trial's ranks leave at once.
  bool allows_spares = false;
};

// Runs one rank in a child process, and returns when the run's result is on disk, however the rank
// or its peers ended. Returns whether the run succeeded. Throws only where no result can be
// written. Call it before the process starts any thread.
bool SuperviseTrial(const TrialRequest& request);

}  // namespace shakedown
