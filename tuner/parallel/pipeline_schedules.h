// Generates the pipeline schedules, and plays any schedule out in time. Rank r holds the stages r,
// r + ranks, and so on.

#pragma once

#include <functional>

#include "tuner/format/schedule.h"

namespace shakedown {

struct PipelineShape {
  int ranks = 1;
  // The stages of each rank. With more than one, the schedule is Megatron-LM's interleaved 1F1B.
  int chunks = 1;
  // Rank r runs each weight gradient r backward passes late, as in ZB-H1 (Qi et al., "Zero Bubble
  // Pipeline Parallelism").
  bool defers_weight_gradients = false;
  // How many micro-batches go through one chunk before the first goes on to the next.
  int64_t round = 1;
};

// The smallest round that keeps all ranks busy and divides the micro-batches.
int64_t RoundOfInterleaving(int64_t ranks, int64_t micro_batches);

// By rank. They cannot deadlock, even if every send waits for its receive.
std::vector<Schedule> PipelineSchedules(const PipelineShape& shape, int64_t micro_batches);

struct TimeSpan {
  double start = 0;
  double end = 0;
};

// When each rank's actions run, if each starts as soon as its rank is free and its input has come.
// `seconds` gives the time of a computation, and for a receive the time from the end of the
// computation that sends. Transfers take no time from a rank.
std::vector<std::vector<TimeSpan>> PlaySchedules(
    const std::vector<Schedule>& schedules, const std::function<double(const Action&)>& seconds);

// By stage: the most micro-batches whose activations it holds at once.
std::vector<int64_t> InFlightByStage(const std::vector<Schedule>& schedules);

}  // namespace shakedown
