// Reads the pickle that Paddle's optimization tuner writes for its trial runner, as a trial
// context. The pickle is read as plain data, and no Python code runs. The dataset's code is not in
// it, so every input is synthetic.

#pragma once

#include "tuner/format/context.h"

namespace shakedown {

TrialContext ParsePaddleContext(std::string_view bytes);

}  // namespace shakedown
