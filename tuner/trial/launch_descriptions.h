#pragma once

#include "runtime/launch_timer.h"
#include "tuner/format/context.h"
#include "tuner/trial/rank_profile.h"

namespace shakedown {

// The names of these ops, and for a fused loop those of its members, each once: "dropout+cast".
std::string NameOfWork(const std::vector<const Op*>& ops);

// Says what each timed launch does, for a reader that has no program.
std::vector<ProfiledLaunch> DescribeLaunches(const std::vector<LaunchTimer::Timed>& launches,
                                             const PlannedProgram& planned,
                                             const TrialContext& context);

}  // namespace shakedown
