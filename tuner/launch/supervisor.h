// The supervisor is the parent process of one rank. It joins the rendezvous, runs the worker in a
// child process, and watches the worker's heartbeat, so that a crash, a stall or a lost peer still
// ends in a result. SuperviseTrial forks, so it must be called before the process starts any
// thread.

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

// Runs one rank, and returns when the run's result is on disk, however the rank or its peers ended.
// Returns whether the run succeeded. Throws only where no result can be written.
bool SuperviseTrial(const TrialRequest& request);

}  // namespace shakedown
