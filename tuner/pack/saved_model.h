#pragma once

#include "tuner/models/model.h"
#include "tuner/trial/context.h"

namespace shakedown {

// A saved one-rank trial as a model: the forward ops that its loss needs, and its own update if it
// has one. `context` may have another batch size than it was saved with.
Model ModelOfTrial(const TrialContext& context, const fs::path& folder, const OpRegistry& registry);

}  // namespace shakedown
