#pragma once

#include "tuner/pack/pack.h"

namespace shakedown {

// Has the model's first input, and the labels that share its stream, read the files of `--data`.
void UseDataFiles(const ModelSource& source, TrialDraft& draft);

// Pairs the rows of a token file with labels from a file of their own, and refuses files that would
// fall out of step. No rank can do this, since a pipeline stage opens only the inputs that it
// reads.
void AlignDataFiles(TrialDraft& draft);

}  // namespace shakedown
