#pragma once

#include "tuner/format/context.h"

namespace shakedown {

// Reads the pickle that Paddle's optimization tuner writes for its trial runner. The dataset's code
// is not in it, so every input is synthetic.
TrialContext ParsePaddleContext(std::string_view bytes);

}  // namespace shakedown
