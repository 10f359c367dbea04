#include "tuner/search/planner.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <set>
#include <tuple>

#include "base/strings.h"
#include "ops/backend.h"
#include "ops/fusion/loop.h"
#include "ops/reader/read.h"
#include "ops/registries.h"
#include "runtime/execution_plan.h"
#include "runtime/parallel.h"
#include "runtime/program_limit.h"
#include "tuner/cost/estimate.h"
#include "tuner/cost/op_time.h"
#include "tuner/pack/rank_memory.h"
#include "tuner/parallel/pipeline_schedules.h"
#include "tuner/parallel/schedule_sections.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

using Status = Candidate::Status;

// Planning takes about a millisecond for each op of the forward program, and this many in all are
// planned before estimates take over.
constexpr int64_t kMostPlannedOps = 60'000;

// A rank's predicted times.
struct RankSeconds {
  // For one micro-batch, by kind of action and stage.
  std::map<std::pair<Action::Kind, int>, double> of_action;
  // For what happens once in a step, such as the update.
  double once = 0;
  StepCounts counts;
};

// From steps of one and of two micro-batches.
RankSeconds PriceRank(const FusedProgram& fused, const Schedule& schedule, const GroupMap& groups,
                      const Hardware& hardware) {
  const auto price = [&](int64_t count) {
    Schedule shorter = schedule;
    std::erase_if(shorter, [&](const Action& action) { return action.micro_batch >= count; });
    const Program step = fused.Step(shorter);
    return std::pair(SecondsOf(step, groups, hardware), CountOnGpu(step));
  };
  const auto [one, counts] = price(1);
  if (schedule.empty()) return {{}, one, counts};
  const int64_t more = MicroBatchesIn(schedule) - 1;
  const auto [two, more_counts] = more == 0 ? std::pair(2 * one, counts) : price(2);
  RankSeconds seconds{{},
                      2 * one - two,
                      {counts.launches + more * (more_counts.launches - counts.launches),
                       counts.memory_bound_bytes +
                           more * (more_counts.memory_bound_bytes - counts.memory_bound_bytes)}};
  const ScheduleSections sections(fused.program(), schedule);
  double total = 0;
  for (const Action& action : schedule) {
    if (action.micro_batch > 0) continue;
    double& own = seconds.of_action[{action.kind, action.stage}];
    for (const Op* const op : sections.OpsOf(action))
      own += op->Is(Trait::kCollective) ? 0 : SecondsOf({fused.program(), *op}, hardware);
    total += own;
  }
  for (auto& [action, own] : seconds.of_action) own *= (two - one) / total;
  return seconds;
}

std::string DoesNotFit(int64_t bytes, const Hardware& hardware, const char* how) {
  return fmt::format("it needs {}{}, and a rank can have {}", how, FormatBytes(bytes),
                     FormatBytes(hardware.memory_bytes));
}

}  // namespace

Planner::Planner(const ModelPacker& packer, const Hardware& hardware, RunSettings settings)
    : packer_(packer),
      hardware_(hardware),
      settings_(std::move(settings)),
      kernels_(KernelsToPlanWith(hardware.device, packer.ops(), why_no_kernels_)) {}

void Planner::PlanStages(Candidate& candidate, bool unfused) const {
  RunSettings settings = settings_;
  settings.no_fusion |= unfused;
  candidate.memory.reset();
  candidate.counts = {};
  SetThreadCount(static_cast<int>(hardware_.threads));
  ParallelProgram parallel = packer_.Divide(candidate.strategy, BudgetOn(hardware_, settings_));
  candidate.reason = parallel.recomputed;
  const ParallelPlan& plan = parallel.plan;
  RankSeconds all;
  std::vector<Schedule> schedules;
  for (int rank = 0; rank < plan.pipeline_ranks(); ++rank) {
    RankProgram& own = parallel.programs[rank];
    const FusedProgram fused(std::move(own.main), packer_.ops(), settings);
    // Pricing takes about as long as the memory plan, so it runs beside that.
    auto priced = std::async(std::launch::async, [&] {
      return PriceRank(fused, own.schedule, parallel.GroupsOf(rank * plan.mesh.size()), hardware_);
    });
    const MemoryBreakdown memory = MemoryOfRank(parallel, rank, fused, kernels_);
    if (!candidate.memory || memory.total > candidate.memory->total) candidate.memory = memory;
    RankSeconds seconds = priced.get();
    all.of_action.merge(seconds.of_action);
    all.once = std::max(all.once, seconds.once);
    if (seconds.counts.launches > candidate.counts.launches) candidate.counts = seconds.counts;
    schedules.push_back(own.schedule);
  }
  double end = 0;
  for (const std::vector<TimeSpan>& spans : PlaySchedules(schedules, [&](const Action& action) {
         return all.of_action[{action.kind, action.stage}];
       }))
    end = std::max(end, spans.empty() ? 0 : spans.back().end);
  candidate.predicted_samples_per_second =
      static_cast<double>(packer_.model().batch_size) / (end + all.once);
}

void Planner::Plan(Candidate& candidate, bool unfused) const {
  try {
    PlanStages(candidate, unfused);
  } catch (const ProgramLimitError& error) {
    candidate.memory.reset();
    candidate.error_type = error.type();
    return candidate.Reject(Status::kPruned, error.what());
  } catch (...) {
    const Error error = CurrentError();
    // That this host ran out of memory says nothing about the candidate.
    if (error.type() == ErrorType::kResourceExhausted) throw;
    candidate.memory.reset();
    return candidate.Reject(Status::kInvalid, error.what());
  }
  const int64_t bytes = BytesOnDevice(*candidate.memory, hardware_.device);
  if (bytes > hardware_.memory_bytes)
    candidate.Reject(Status::kPruned, DoesNotFit(bytes, hardware_, ""));
}

void Planner::PruneNeedlessRecomputation(std::vector<Candidate>& candidates) {
  std::set<std::string> fitting;
  for (const Candidate& candidate : candidates) {
    if (candidate.status == Status::kOk) fitting.insert(ToString(candidate.strategy));
  }
  for (Candidate& candidate : candidates) {
    Strategy plain = candidate.strategy;
    plain.recompute = {};
    if (candidate.status == Status::kOk &&
        candidate.strategy.recompute.kind == Recomputation::Kind::kAuto &&
        fitting.contains(ToString(plain)))
      candidate.Reject(Status::kPruned,
                       "it fits without recomputation, so it is the same as recompute=none");
  }
}

void Planner::PlanAll(const std::vector<Candidate*>& candidates) const {
  constexpr int kMostThreads = 8;
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> threads(std::min(AvailableCores(), kMostThreads));
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < candidates.size(); i = next++) Plan(*candidates[i]);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

void Planner::Prescreen(std::vector<Candidate>& candidates) const {
  std::vector<Candidate*> open;
  for (Candidate& candidate : candidates) {
    if (candidate.status == Status::kOk) open.push_back(&candidate);
  }
  const size_t budget =
      std::clamp<int64_t>(kMostPlannedOps / std::ssize(packer_.model().forward.ops), 8, 256);
  constexpr size_t kMostChosen = 48;
  open.size() <= budget ? PlanAll(open) : PlanMostPromising(open, std::min(budget, kMostChosen));
  PruneNeedlessRecomputation(candidates);
}

// Estimates err by the kind of strategy, so each plan corrects those of its kind before the next is
// chosen.
void Planner::PlanMostPromising(const std::vector<Candidate*>& candidates, size_t budget) const {
  struct Prospect {
    Candidate* candidate;
    Estimate estimate;
  };
  struct Correction {
    double bytes = 1;
    double speed = 1;
  };
  const Estimator estimator(packer_.model(), hardware_);
  std::vector<Prospect> prospects;
  for (Candidate* const candidate : candidates) {
    try {
      prospects.push_back({candidate, estimator.Of(candidate->strategy)});
    } catch (const Error& error) {
      candidate->Reject(Status::kInvalid, error.what());
    }
  }
  std::map<std::tuple<Strategy::TensorMode, bool, bool>, Correction> corrections;
  const auto correction_of = [&](const Prospect& one) -> Correction& {
    const Strategy& s = one.candidate->strategy;
    return corrections[{s.tp_mode, s.tp > 1, s.pp > 1}];
  };
  const auto bytes_of = [&](const Prospect& one) {
    return static_cast<int64_t>(static_cast<double>(one.estimate.bytes) * correction_of(one).bytes);
  };
  const auto speed_of = [&](const Prospect& one) {
    return one.estimate.samples_per_second * correction_of(one).speed;
  };
  const auto promise = [&](const Prospect& one) {
    return bytes_of(one) > hardware_.memory_bytes ? 0 : speed_of(one);
  };

  constexpr size_t kAtOnce = 2;
  size_t fitting = 0;
  for (size_t planned = 0; planned < budget || (fitting == 0 && planned < 4 * budget);) {
    std::vector<Prospect> chosen;
    std::vector<Candidate*> next;
    while (chosen.size() < kAtOnce && !prospects.empty()) {
      const auto best = std::ranges::max_element(prospects, {}, promise);
      if (promise(*best) == 0) break;
      next.push_back(chosen.emplace_back(*best).candidate);
      prospects.erase(best);
    }
    if (chosen.empty()) break;
    PlanAll(next);
    planned += chosen.size();
    for (const Prospect& one : chosen) {
      const Candidate& known = *one.candidate;
      fitting += known.status == Status::kOk ? 1 : 0;
      if (!known.predicted_samples_per_second) continue;
      correction_of(one) = {
          static_cast<double>(known.memory->total) / static_cast<double>(one.estimate.bytes),
          *known.predicted_samples_per_second / one.estimate.samples_per_second};
    }
  }
  for (const Prospect& one : prospects) {
    one.candidate->Reject(Status::kPruned,
                          promise(one) == 0
                              ? DoesNotFit(bytes_of(one), hardware_, "an estimated ")
                              : fmt::format("not planned: an estimate of {:.4g} samples/s did not "
                                            "put it among the most promising",
                                            speed_of(one)));
  }
}

}  // namespace shakedown
