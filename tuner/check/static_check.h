#pragma once

#include "tuner/check/check_record.h"
#include "tuner/format/run_settings.h"
#include "tuner/launch/saved_trial.h"

namespace shakedown {

struct StaticFindings {
  // Without a run.
  Observation observation;
  // The variables other than the loss that every rank's program fetches, in order.
  Strings outputs;
  bool made_for_gpu = false;
  bool synthetic_weights = false;
  bool synthetic_inputs = false;
};

// Verifies and plans every rank, and matches their collectives, with no device. Throws whatever
// would keep the trial from starting.
StaticFindings CheckStatically(const SavedTrial& trial, const RunSettings& settings);

}  // namespace shakedown
