#pragma once

#include "tuner/check/paddle_model.h"

namespace shakedown {

// Writes in `folder` a trial that trains the .pt2 archive NAME.pt2 on one rank. An input's data is
// NAME.INPUT.npy beside it, if there is such a file.
PackedModel PackTorchModel(const CheckTarget& target, const InputSizes& sizes,
                           const fs::path& folder);

}  // namespace shakedown
