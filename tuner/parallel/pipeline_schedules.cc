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
  const int64_t ahead =
      (defers || shape.chunks == 1 ? 1 : 2) * later_ranks + (shape.chunks - 1) * shape.round;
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

struct TimeSpan {
  double start = 0;
  double end = 0;
};

StageSeconds UsualSeconds() {
  StageSeconds seconds;
  seconds[Step::kForward] = seconds[Step::kBackwardInput] = seconds[Step::kBackwardWeight] = 1;
  seconds[Step::kBackward] = 2;
  return seconds;
}

// Gives every transfer one time, and puts it there in the schedules of both its ranks. All ranks
// then agree on the order of the transfers, so none can wait for another in a cycle.
class TransferPlacement {
 public:
  TransferPlacement(const PipelineShape& shape, std::vector<Schedule> computations)
      : ranks_(shape.ranks),
        stages_(shape.ranks * shape.chunks),
        computations_(std::move(computations)),
        times_(SchedulePlayer(computations_).Timeline(std::vector(stages_, UsualSeconds()))),
        entries_(ranks_) {}

  std::vector<Schedule> Run() && {
    const int64_t micro_batches = MicroBatchesIn(computations_[0]);
    const auto index_of = [&](const Action& action, int stage) {
      return (action.micro_batch * stages_ + stage) * 2 + (action.kind == Step::kForward ? 0 : 1);
    };
    std::vector<TimeSpan> spans(2 * micro_batches * stages_);
    for (int rank = 0; rank < ranks_; ++rank) {
      for (const TimedAction& action : times_[rank]) {
        const TimeSpan span{action.start, action.end};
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
    const auto running = std::ranges::upper_bound(times_[rank], time, {}, &TimedAction::end);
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
  std::vector<std::vector<TimedAction>> times_;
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

std::vector<Schedule> PipelineComputations(const PipelineShape& shape, int64_t micro_batches) {
  std::vector<Schedule> schedules(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    schedules[rank] = ComputationsOf(shape, rank, micro_batches);
  return schedules;
}

std::vector<Schedule> PipelineSchedules(const PipelineShape& shape, int64_t micro_batches) {
  if (shape.chunks > 1 || shape.defers_weight_gradients)
    return TransferPlacement(shape, PipelineComputations(shape, micro_batches)).Run();
  std::vector<Schedule> schedules(shape.ranks);
  for (int rank = 0; rank < shape.ranks; ++rank)
    schedules[rank] = OneForwardOneBackward(rank, shape.ranks, micro_batches);
  return schedules;
}

SchedulePlayer::SchedulePlayer(const std::vector<Schedule>& schedules) : ranks_(schedules.size()) {
  constexpr int kNone = -1;
  const int stages = CountStages(schedules);
  // Where each forward pass and each input gradient is among the computations.
  std::vector<int> places(2 * MicroBatchesIn(schedules.front()) * stages, kNone);
  std::vector<size_t> next(ranks_);
  const auto try_next = [&](size_t rank) {
    if (next[rank] == schedules[rank].size()) return false;
    const Action& action = schedules[rank][next[rank]];
    const bool forward = action.kind == Step::kForward;
    const auto place_of = [&](int stage) -> int& {
      return places[(action.micro_batch * stages + stage) * 2 + (forward ? 0 : 1)];
    };
    if (forward || GivesInputGradient(action.kind)) {
      const int source = action.stage + (forward ? -1 : 1);
      const bool receives = source >= 0 && source < stages;
      if (receives && place_of(source) == kNone) return false;
      place_of(action.stage) = static_cast<int>(computations_.size());
      computations_.push_back(
          {action, static_cast<int>(rank), receives ? place_of(source) : kNone});
    } else if (action.kind == Step::kBackwardWeight) {
      computations_.push_back({action, static_cast<int>(rank), kNone});
    }
    ++next[rank];
    return true;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (size_t rank = 0; rank < ranks_; ++rank) {
      while (try_next(rank)) moved = true;
    }
  }
  for (size_t rank = 0; rank < ranks_; ++rank)
    Require(next[rank] == schedules[rank].size(), "the schedule of pipeline rank {} deadlocks",
            rank);
}

std::vector<double> SchedulePlayer::Play(const std::vector<StageSeconds>& seconds,
                                         std::vector<double>& rank_ends) const {
  rank_ends.assign(ranks_, 0);
  std::vector<double> ends(computations_.size());
  for (size_t i = 0; const auto& [action, rank, source] : computations_) {
    const StageSeconds& own = seconds[action.stage];
    const double arrival =
        source < 0 ? 0
                   : ends[source] + own[action.kind == Step::kForward ? Step::kReceiveForward
                                                                      : Step::kReceiveBackward];
    ends[i++] = rank_ends[rank] = std::max(rank_ends[rank], arrival) + own[action.kind];
  }
  return ends;
}

std::vector<double> SchedulePlayer::Ends(const std::vector<StageSeconds>& seconds) const {
  std::vector<double> rank_ends;
  Play(seconds, rank_ends);
  return rank_ends;
}

std::vector<std::vector<TimedAction>> SchedulePlayer::Timeline(
    const std::vector<StageSeconds>& seconds) const {
  std::vector<double> rank_ends;
  std::vector<std::vector<TimedAction>> timeline(ranks_);
  for (size_t i = 0; const double end : Play(seconds, rank_ends)) {
    const auto& [action, rank, source] = computations_[i++];
    timeline[rank].push_back({action, end - seconds[action.stage][action.kind], end});
  }
  return timeline;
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
