#pragma once

#include "tuner/pack/pack.h"

namespace shakedown {

// Has the model's first input, and the labels that share its stream, read the files of `--data`.
void UseDataFiles(const ModelSource& source, TrialDraft& draft);

}  // namespace shakedown
