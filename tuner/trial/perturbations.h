#pragma once

// The changes that a search makes to its reference runs.

#include "runtime/executor.h"
#include "tuner/format/context.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

// Moves the weights by about as much as rounding them to the trial's precision does. Every replica
// of a weight moves alike, so the change does not depend on the strategy.
void PerturbWeights(const Program& program, const TrialContext& context,
                    const RunSettings& settings, Executor& executor);

// Does what `settings.skip_updates` asks before this step.
void SkipUpdates(int64_t step, const RunSettings& settings, Executor& executor);

}  // namespace shakedown
