// The subcommands of `shakedown`. Each takes the arguments after its name and returns the exit
// status. A command may also throw, with UsageError for a bad command line, and the caller must
// report that error.

#pragma once

#include "graph/attribute.h"

namespace shakedown {

int PackCommand(const Strings& arguments);
int ReplayCommand(const Strings& arguments);
int InspectCommand(const Strings& arguments);
int ProfileCommand(const Strings& arguments);
int CheckCommand(const Strings& arguments);
int BenchCommand(const Strings& arguments);
int TuneCommand(const Strings& arguments);
int PlanCommand(const Strings& arguments);
int TrainCommand(const Strings& arguments);
int DoctorCommand(const Strings& arguments);

}  // namespace shakedown
