#pragma once

#include "tools/cli/flags.h"
#include "tuner/format/run_settings.h"

namespace shakedown {

// The flags of every command that runs trials.
void AddRunFlags(Flags& flags, RunSettings& settings);

// Parts of them. The first adds the window and the next two, under their own headings.
void AddTimingFlags(Flags& flags, RunSettings& settings);
void AddDeviceFlags(Flags& flags, RunSettings& settings);
void AddExecutionFlags(Flags& flags, RunSettings& settings);
void AddThreadsFlag(Flags& flags, RunSettings& settings);
void AddRendezvousFlag(Flags& flags, RunSettings& settings);
// With the one above, under a heading.
void AddLauncherFlags(Flags& flags, RunSettings& settings);
void AddProgressFlag(Flags& flags, RunSettings& settings);

}  // namespace shakedown
