#pragma once

#include "tuner/format/context.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

// What differs when Paddle's tuner starts a rank in place of its own runner.

// Where a context of Paddle's, which lies in `folder`, sends its result. It names a full path,
// which is not followed if the trial has been moved or copied away from there.
fs::path PaddleResultFile(const TrialContext& context, const fs::path& folder);

// Refuses the tuner's default window, which is empty.
void CheckPaddleLaunch(const RunSettings& settings);

// Whether the PADDLE_* variables say that a tuner on each rank starts that rank by itself.
bool IsOneOfPaddlesTrainers(const TrialContext& context);

}  // namespace shakedown
