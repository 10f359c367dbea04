// Generates the pipeline schedules, and plays any schedule out in time. Rank r holds the stages r,
// r + ranks, and so on.

#pragma once

#include <array>
#include <cstddef>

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

// The same without the transfers.
std::vector<Schedule> PipelineComputations(const PipelineShape& shape, int64_t micro_batches);

// A stage's seconds for each kind of action. For a receive that is the time from the end of the
// computation that sends. Transfers take no time from a rank.
class StageSeconds {
 public:
  double& operator[](Action::Kind kind) { return seconds_.at(static_cast<std::size_t>(kind)); }
  double operator[](Action::Kind kind) const { return seconds_[static_cast<std::size_t>(kind)]; }
  bool operator==(const StageSeconds&) const = default;

 private:
  std::array<double, 8> seconds_{};
};

struct TimedAction : Action {
  double start = 0;
  double end = 0;
};

// Plays the ranks' schedules out in time. Each computation starts as soon as its rank is free and
// its input has come.
class SchedulePlayer {
 public:
  // Refuses schedules that deadlock.
  explicit SchedulePlayer(const std::vector<Schedule>& schedules);

  // Both take the seconds by stage, and answer by rank.
  std::vector<double> Ends(const std::vector<StageSeconds>& seconds) const;
  std::vector<std::vector<TimedAction>> Timeline(const std::vector<StageSeconds>& seconds) const;

 private:
  struct Computation {
    Action action;
    int rank;
    // The computation whose result it receives, or -1.
    int source;
  };

  std::vector<double> Play(const std::vector<StageSeconds>& seconds,
                           std::vector<double>& rank_ends) const;

  std::size_t ranks_;
  // Each comes after all that it waits for.
  std::vector<Computation> computations_;
};

// By stage: the most micro-batches whose activations it holds at once.
std::vector<int64_t> InFlightByStage(const std::vector<Schedule>& schedules);

}  // namespace shakedown
