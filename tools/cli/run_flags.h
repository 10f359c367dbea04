// Offers the flags of tuner/format/run_flags.h on a command line, under the headings of its help.

#pragma once

#include "tools/cli/flags.h"
#include "tuner/format/run_flags.h"

namespace shakedown {

// Adds the flags of one group under the current heading.
void AddRunFlagGroup(Flags& flags, RunSettings& settings, RunFlag::Group group);

// The flags of every command that runs trials.
void AddRunFlags(Flags& flags, RunSettings& settings);

// Parts of them. The first adds the window and the next two, under their own headings.
void AddTimingFlags(Flags& flags, RunSettings& settings);
void AddDeviceFlags(Flags& flags, RunSettings& settings);
void AddExecutionFlags(Flags& flags, RunSettings& settings);

// --launcher and --rendezvous, under a heading.
void AddLauncherFlags(Flags& flags, RunSettings& settings);

}  // namespace shakedown
