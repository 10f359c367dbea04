#pragma once

#include "graph/attribute.h"

namespace shakedown {

// Each takes the arguments after its name and returns the exit status.
int PackCommand(const Strings& arguments);
int ReplayCommand(const Strings& arguments);
int InspectCommand(const Strings& arguments);
int CheckCommand(const Strings& arguments);
int BenchCommand(const Strings& arguments);
int TuneCommand(const Strings& arguments);
int PlanCommand(const Strings& arguments);
int TrainCommand(const Strings& arguments);
int DoctorCommand(const Strings& arguments);

}  // namespace shakedown
