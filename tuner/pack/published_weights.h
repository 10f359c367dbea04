#pragma once

#include "tuner/pack/pack.h"

namespace shakedown {

// Has the trial start from the weights beside the model's Hugging Face configuration, if it has
// any. `main` is the serial program.
void AddPublishedWeights(const ModelSpec& spec, const Program& main, TrialDraft& draft);

}  // namespace shakedown
