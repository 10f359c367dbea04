#include "tuner/parallel/pipeline_schedules.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace shakedown {
namespace {

using Step = Action::Kind;

bool GivesInputGradient(Step kind) {
  return kind == Step::kBackward || kind == Step::kBackwardInput;
}

int CountStages(const std::vector<Schedule>& schedules) {
  int stages = 0;
  for (const Schedule& schedule : schedules) {
    for (const Action& action : schedule) stages = std::max(stages, action.stage + 1);
  }
  return stages;
}

// One rank's computations, without their transfers.
Schedule ComputationsOf(const PipelineShape& shape, int rank, int64_t micro_batches) {
  const int64_t count = micro_batches * shape.chunks;
  const auto nth = [&](Step kind, int64_t index) {
    const auto turn = static_cast<int>(index / shape.round % shape.chunks);
    const int chunk = kind == Step::kForward ? turn : shape.chunks - 1 - turn;
    return Action{kind, chunk * shape.ranks + rank,
                  index / (shape.round * shape.chunks) * shape.round + index % shape.round};
  };
  const bool defers = shape.defers_weight_gradients;
  const int64_t later_ranks = shape.ranks - 1 - rank;
  const int64_t ahead = (defers ? 1 : 2) * later_ranks + (shape.chunks - 1) * shape.round;
  Schedule schedule;
  for (int64_t i = 0; i < count + ahead + rank; ++i) {
    const auto add = [&](Step kind, int64_t index) {
      if (index >= 0 && index < count) schedule.push_back(nth(kind, index));
    };
    add(Step::kForward, i);
    add(defers ? Step::kBackwardInput : Step::kBackward, i - ahead);
    if (defers) add(Step::kBackwardWeight, i - ahead - rank);
  }
  return schedule;
}

// Gives every transfer one time, and puts it there in the schedules of both its ranks. All ranks
// then agree on the order of the transfers, so none can wait for another in a cycle.
class TransferPlacement {
 public:
  TransferPlacement(const PipelineShape& shape, std::vector<Schedule> computations)
      : ranks_(shape.ranks),
        stages_(shape.ranks * shape.chunks),
        computations_(std::move(computations)),
        times_(PlaySchedules(computations_,
                             [](const Action& action) {
                               if (action.kind == Step::kReceiveForward ||
                                   action.kind == Step::kReceiveBackward)
                                 return 0;
                               return action.kind == Step::kBackward ? 2 : 1;
                             })),
        entries_(ranks_) {}

  std::vector<Schedule> Run() && {
    const int64_t micro_batches = MicroBatchesIn(computations_[0]);
    const auto index_of = [&](const Action& action, int stage) {
      return (action.micro_batch * stages_ + stage) * 2 + (action.kind == Step::kForward ? 0 : 1);
    };
    std::vector<TimeSpan> spans(2 * micro_batches * stages_);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (size_t i = 0; const Action& action : computations_[rank]) {
        const TimeSpan span = times_[rank][i++];
        entries_[rank].push_back({{span.start, INT32_MAX, 0, 0, 0}, action});
        if (action.kind != Step::kBackwardWeight) spans[index_of(action, action.stage)] = span;
      }
    }
    for (const Schedule& schedule : computations_) {
      for (const Action& action : schedule) {
        const int next = action.stage + (action.kind == Step::kForward ? 1 : -1);
        if (action.kind == Step::kBackwardWeight || next < 0 || next == stages_) continue;
        AddTransfer(
            action, next,
            {spans[index_of(action, action.stage)].end, spans[index_of(action, next)].start});
      }
    }
    std::vector<Schedule> schedules(ranks_);
    for (int rank = 0; rank < ranks_; ++rank) {
      std::ranges::sort(entries_[rank], {}, &Entry::order);
      for (const Entry& entry : entries_[rank]) schedules[rank].push_back(entry.action);
    }
    return schedules;
  }

 private:
  struct Entry {
    // The time, the pair of ranks, how many transfers went the same way then, and whether it
    // receives. A send and the receive that follows it from the same peer run as one.
    std::tuple<double, int, int, int, int> order;
    Action action;
  };

  // The first time from `time` on at which the rank is between two computations.
  double NextPause(int rank, double time) const {
    const auto running = std::ranges::upper_bound(times_[rank], time, {}, &TimeSpan::end);
    return running != times_[rank].end() && running->start < time ? running->end : time;
  }

  // Where both ranks pause, a transfer holds neither up, even if it cannot run beside them.
  void AddTransfer(const Action& source, int stage, TimeSpan window) {
    const int from = source.stage % ranks_;
    const int to = stage % ranks_;
    double time = window.start;
    for (double before = -1; time != before && time <= window.end;) {
      before = time;
      time = NextPause(from, NextPause(to, time));
    }
    if (time > window.end) time = window.start;
    // Links that share no rank go first, so that a chain of ranks needs two turns and not one each.
    const int link = ranks_ == 2 ? 0 : std::min(source.stage, stage) % ranks_;
    const int earlier = sent_[{time, from, to}]++;
    const bool forward = source.kind == Step::kForward;
    entries_[from].push_back(
        {{time, link % 2, link, earlier, 0},
         {forward ? Step::kSendForward : Step::kSendBackward, source.stage, source.micro_batch}});
    entries_[to].push_back(
        {{time, link % 2, link, earlier, 1},
         {forward ? Step::kReceiveForward : Step::kReceiveBackward, stage, source.micro_batch}});
  }

  int ranks_;
  int stages_;
  std::vector<Schedule> computations_;
  std::vector<std::vector<TimeSpan>> times_;
  std::vector<std::vector<Entry>> entries_;
  std::map<std::tuple<double, int, int>, int> sent_;
};

}  // namespace

int64_t RoundOfInterleaving(int64_t ranks, int64_t micro_batches) {
  int64_t round = micro_batches;
  for (int64_t divisor = 1; divisor * divisor <= micro_batches; ++divisor) {
    if (micro_batches % divisor != 0) continue;
    if (divisor >= ranks) return divisor;
    if (micro_batches / divisor >= ranks) round = micro_batches / divisor;
  }
  return round;
}

std::vector<Schedule> PipelineSchedules(const PipelineShape& shape, int64_t micro_batches) {
  const bool is_1f1b = shape.chunks == 1 && !shape.defers_weight_gradients;
  std::vector<Schedule> schedules(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank) {
    schedules[rank] = is_1f1b ? OneForwardOneBackward(rank, shape.ranks, micro_batches)
                              : ComputationsOf(shape, rank, micro_batches);
  }
  return is_1f1b ? schedules : TransferPlacement(shape, std::move(schedules)).Run();
}

std::vector<std::vector<TimeSpan>> PlaySchedules(
    const std::vector<Schedule>& schedules, const std::function<double(const Action&)>& seconds) {
  constexpr double kNotYet = -1;
  const int stages = CountStages(schedules);
  // When each forward pass and each input gradient has ended.
  std::vector<double> ends(2 * MicroBatchesIn(schedules.front()) * stages, kNotYet);
  std::vector<std::vector<TimeSpan>> times(schedules.size());
  const auto try_next = [&](size_t rank) {
    if (times[rank].size() == schedules[rank].size()) return false;
    const Action& action = schedules[rank][times[rank].size()];
    const bool forward = action.kind == Step::kForward;
    const bool passes_on = forward || GivesInputGradient(action.kind);
    const auto end_of = [&](int stage) -> double& {
      return ends[(action.micro_batch * stages + stage) * 2 + (forward ? 0 : 1)];
    };
    double start = times[rank].empty() ? 0 : times[rank].back().end;
    if (const int source = action.stage + (forward ? -1 : 1);
        passes_on && source >= 0 && source < stages) {
      if (end_of(source) == kNotYet) return false;
      const Action receive{forward ? Step::kReceiveForward : Step::kReceiveBackward, action.stage,
                           action.micro_batch};
      start = std::max(start, end_of(source) + seconds(receive));
    }
    const bool computes = passes_on || action.kind == Step::kBackwardWeight;
    times[rank].push_back({start, start + (computes ? seconds(action) : 0)});
    if (passes_on) end_of(action.stage) = times[rank].back().end;
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t rank = 0; rank < schedules.size(); ++rank) {
      while (try_next(rank)) moved = true;
    }
  }
  for (size_t rank = 0; rank < schedules.size(); ++rank)
    Require(times[rank].size() == schedules[rank].size(),
            "the schedule of pipeline rank {} deadlocks", rank);
  return times;
}

std::vector<int64_t> InFlightByStage(const std::vector<Schedule>& schedules) {
  std::vector<int64_t> most(CountStages(schedules));
  std::vector<int64_t> now = most;
  for (const Schedule& schedule : schedules) {
    for (const Action& action : schedule) {
      if (action.kind == Step::kForward)
        most[action.stage] = std::max(most[action.stage], ++now[action.stage]);
      if (action.kind == Step::kBackward || action.kind == Step::kBackwardWeight)
        --now[action.stage];
    }
  }
  return most;
}

}  // namespace shakedown
