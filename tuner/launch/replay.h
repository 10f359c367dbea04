#pragma once

#include "tuner/format/result.h"
#include "tuner/launch/saved_trial.h"

namespace shakedown {

// Runs every rank of a saved trial without changing any file of it, and compares the outcome with
// the one on record. The result and the logs go to `out`; if that is empty they are thrown away,
// unless --check_numerics has saved an op's inputs among them.
TrialResult Replay(const SavedTrial& trial, const RunSettings& settings, const fs::path& out);

// The settings that decided the recorded run's outcome, over the defaults.
RunSettings RecordedSettings(const SavedTrial& trial);

Recurrence Compare(const TrialResult& recorded, const TrialResult& replayed);

}  // namespace shakedown
