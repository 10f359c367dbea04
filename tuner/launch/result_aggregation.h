#pragma once

#include <optional>
#include <vector>

#include "tuner/format/result.h"

namespace shakedown {

// Each rank's report, or nothing where a rank has not given one.
using Reports = std::vector<std::optional<RankReport>>;

// Stands for a rank that joined the run and has not reported.
RankReport SilentRank(int rank);

// Adds the measurements of all ranks to `result`, and on failure blames the first cause.
TrialResult AggregateResult(const Reports& reports, TrialResult result);

}  // namespace shakedown
