// Batch norm takes its statistics over the samples that one rank sees at a time, so with it a
// strategy decides which model is trained. These functions keep a search from choosing such a
// different model without saying so. They have no effect on a model without batch statistics.

#pragma once

#include "tuner/search/planner.h"

namespace shakedown {

// The number of samples that share their statistics; 0 if no op of the model takes any.
int64_t SamplesSharingStatistics(const Model& model, const Strategy& strategy);

// Planner::Prescreen, but candidates that take statistics over fewer samples than plain data
// parallelism are pruned, unless they are `asked_for` or nothing else fits.
void PrescreenComparable(const Planner& planner, const Model& model, bool asked_for,
                         const Screening& how, std::vector<Candidate>& candidates);

// A sentence for the search's conclusion if the strategy is such a candidate, and else nothing.
std::string StatisticsCaveat(const Model& model, const Strategy& strategy);

}  // namespace shakedown
