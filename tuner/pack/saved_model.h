#pragma once

#include "tuner/format/context.h"
#include "tuner/models/model.h"

namespace shakedown {

// A saved one-rank trial as a model: the forward ops that its loss needs, and its own update if it
// has one.
Model ModelOfTrial(const TrialContext& context, const fs::path& folder, const OpRegistry& registry,
                   std::optional<int64_t> batch_size = std::nullopt);

}  // namespace shakedown
