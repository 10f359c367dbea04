#pragma once

#include "tuner/pack/pack.h"

namespace shakedown {

// Has the trial start from the weights beside the model's Hugging Face configuration, if it has
// any. `main` is the serial program. Returns the types in which they are stored.
std::map<std::string, DType> AddPublishedWeights(const ModelSpec& spec, const Program& main,
                                                 TrialDraft& draft);

}  // namespace shakedown
