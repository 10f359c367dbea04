#pragma once

#include "tools/cli/flags.h"
#include "tuner/trial/run_settings.h"

namespace shakedown {

// The flags of every command that runs trials.
void AddRunFlags(Flags& flags, RunSettings& settings);
void AddThreadsFlag(Flags& flags, RunSettings& settings);

}  // namespace shakedown
