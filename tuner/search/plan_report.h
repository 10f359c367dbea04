// Renders what `plan` has found as one HTML page that needs no other file.

#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tuner/parallel/pipeline_schedules.h"
#include "tuner/search/candidate.h"

namespace shakedown {

// `timeline` is the recommended strategy's, by pipeline rank.
std::string PlanReport(const Ranking& ranking,
                       const std::vector<std::pair<std::string, std::string>>& facts,
                       const std::vector<std::vector<TimedAction>>& timeline);

}  // namespace shakedown
