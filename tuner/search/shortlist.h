// Chooses which predicted candidates are worth an exact memory plan, and which of those to
// recommend.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tuner/search/candidate.h"

namespace shakedown {

// Predictions that are this close say nothing about which of two strategies is faster.
constexpr double kPredictedTie = 0.03;

// Has `plan` plan the simplest that ties with the fastest that fits in `limit` bytes, the simplest
// of all, and then the fastest others up to `plans` in all. It prunes those that it does not plan.
void PlanShortlist(std::vector<Candidate>& candidates, int64_t limit, int64_t plans,
                   const std::function<void(const std::vector<Candidate*>&)>& plan);

// Sorts the ranking, and puts the simplest of those that tie with the fastest first.
void Recommend(Ranking& ranking);

// Both are null where there is none. The second is the planned candidate that needs the least
// memory.
const Candidate* SimplestThatFits(const Ranking& ranking);
const Candidate* ClosestToFitting(const Ranking& ranking);

std::string DoesNotFit(const std::string& needed, int64_t limit);

}  // namespace shakedown
