// Runs a saved trial again, and says whether its recorded outcome recurred. A replay changes no
// file of the trial, and refuses outputs that would replace one. Losses are compared within a
// tolerance, since another processor rounds differently.

#pragma once

#include "tuner/format/result.h"
#include "tuner/launch/saved_trial.h"

namespace shakedown {

// Runs every rank, and compares the outcome with the one on record. The result and the logs go to
// `out`; if that is empty they are thrown away, unless --check_numerics has saved an op's inputs
// among them.
TrialResult Replay(const SavedTrial& trial, const RunSettings& settings, const fs::path& out);

// Ranks refuse for themselves too, but thousands of them could exhaust the host just by starting.
void RequireRoomOnHost(const SavedTrial& trial, const RunSettings& settings);

// The settings that decided the recorded run's outcome, over the defaults.
RunSettings RecordedSettings(const SavedTrial& trial);

Recurrence Compare(const TrialResult& recorded, const TrialResult& replayed);

}  // namespace shakedown
