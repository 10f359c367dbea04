// Runs a case that tools/reference saved from Paddle. Its folder has `program`, `outputs` with a
// name on each line, and a .npy file for each feed and persistable variable. A training program
// also has `steps`, with the number of steps to run.

#pragma once

#include "base/files.h"
#include "tests/support/runner.h"

namespace shakedown {

// The outputs of the last step, each at its true size.
Tensors RunPaddleCase(const fs::path& folder, Runner::Options options = {}, bool fuses = false);

}  // namespace shakedown
