#include "tuner/search/planner.h"

#include <algorithm>
#include <atomic>
#include <set>

#include "base/each_on_threads.h"
#include "base/strings.h"
#include "runtime/parallel.h"
#include "tuner/pack/rank_memory.h"
#include "tuner/parallel/compile_strategy.h"
#include "tuner/parallel/unroll.h"
#include "tuner/search/shortlist.h"
#include "tuner/trial/fused_step.h"

namespace shakedown {
namespace {

// Each micro-batch after the first adds the same.
StepCounts CountWholeStep(const FusedProgram& fused, Schedule schedule) {
  const int64_t more = schedule.empty() ? 0 : MicroBatchesIn(schedule) - 1;
  const auto count = [&](int64_t micro_batches) {
    std::erase_if(schedule,
                  [&](const Action& action) { return action.micro_batch >= micro_batches; });
    return CountOnGpu(fused.Step(schedule));
  };
  const StepCounts two = count(2);
  if (more <= 1) return two;
  const StepCounts one = count(1);
  return {one.launches + more * (two.launches - one.launches),
          one.memory_bound_bytes + more * (two.memory_bound_bytes - one.memory_bound_bytes)};
}

// A later rank of a long pipeline has no more micro-batches in flight than an earlier one. So if it
// has the same ops and tensors, it needs no more memory. Deferred weight gradients make the later
// ranks hold more.
std::vector<int> RanksThatMayBeLargest(const ParallelProgram& parallel, const Strategy& strategy) {
  constexpr int kAlwaysPlanned = 4;
  const bool takes_all =
      strategy.pp <= kAlwaysPlanned || strategy.schedule == Strategy::Pipeline::kZeroBubble;
  std::vector<int> ranks;
  std::set<std::pair<size_t, Ints>> seen;
  for (int rank = 0; rank < strategy.pp; ++rank) {
    const Program& main = parallel.programs[rank].main;
    Ints sizes;
    for (const Op& op : main.ops) {
      for (const ValueId output : Flatten(op.outputs)) sizes.push_back(main.type(output).bytes());
    }
    std::ranges::sort(sizes);
    if (seen.emplace(main.ops.size(), std::move(sizes)).second || takes_all) ranks.push_back(rank);
  }
  return ranks;
}

// Makes what `work` throws the candidate's status.
void Attempt(Candidate& candidate, const std::function<void()>& work) {
  try {
    work();
  } catch (const std::bad_alloc&) {
    // That this host ran out of memory says nothing about the candidate.
    throw;
  } catch (...) {
    const Error error = CurrentError();
    if (error.type() == ErrorType::kResourceExhausted) {
      candidate.error_type = error.type();
      return candidate.Prune(Candidate::PrunedBy::kMemory, error.what());
    }
    candidate.prediction.reset();
    candidate.predicted_samples_per_second.reset();
    candidate.Reject(Candidate::Status::kInvalid, error.what());
  }
}

}  // namespace

Planner::Planner(const ModelPacker& packer, const Hardware& hardware, RunSettings settings)
    : packer_(packer),
      hardware_(hardware),
      settings_(std::move(settings)),
      kernels_(KernelsToPlanWith(hardware.device, packer.ops(), why_no_kernels_)),
      cost_model_(packer.model(),
                  {packer.source().recipe, packer.ops(), kernels_, hardware_, settings_}) {}

Workload Planner::workload() const {
  const Model& model = packer_.model();
  const bool reads_tokens = !model.fields.empty() && !IsFloat(model.fields[0].type.dtype);
  return {model.batch_size, reads_tokens ? model.fields[0].row_elements() : 0,
          cost_model_.model_flops(), hardware_.peak_flops};
}

void Planner::Predict(Candidate& candidate) const {
  SetThreadCount(static_cast<int>(hardware_.threads));
  candidate.prediction = cost_model_.Predict(candidate.strategy);
  candidate.predicted_samples_per_second =
      static_cast<double>(packer_.model().batch_size) / candidate.prediction->step_seconds();
}

void Planner::PlanRanks(Candidate& candidate, bool unfused) const {
  RunSettings settings = settings_;
  settings.no_fusion |= unfused;
  ParallelPlan plan = CompileStrategy(candidate.strategy, packer_.model());
  plan.verifies = false;
  const MemoryBudget budget = BudgetOn(hardware_, settings_);
  ParallelProgram parallel = Parallelize(packer_.model(), packer_.source().recipe, std::move(plan),
                                         packer_.ops(), {}, LimitOf(budget, packer_.ops()));
  candidate.reason = candidate.recomputed = parallel.recomputed;
  const std::vector<int> chosen = RanksThatMayBeLargest(parallel, candidate.strategy);
  std::vector<Candidate> ranks(chosen.size());
  EachOnThreads(ranks.size(), AvailableCores(), [&](size_t i) {
    SetThreadCount(static_cast<int>(hardware_.threads));
    RankProgram& own = parallel.programs[chosen[i]];
    const FusedProgram fused(std::move(own.main), packer_.ops(), settings);
    const ExecutionPlan planned = PlanRank(parallel, chosen[i], fused, kernels_);
    ranks[i].memory = planned.memory;
    ranks[i].memory_profile = ProfileMemory(planned.main);
    ranks[i].counts = CountWholeStep(fused, own.schedule);
  });
  const Candidate& largest = *std::ranges::max_element(
      ranks, {}, [](const Candidate& rank) { return rank.memory->total; });
  candidate.memory = largest.memory;
  candidate.memory_profile = largest.memory_profile;
  candidate.counts = std::ranges::max_element(ranks, {}, [](const Candidate& rank) {
                       return rank.counts.launches;
                     })->counts;
}

void Planner::Plan(Candidate& candidate, bool unfused) const {
  candidate.memory.reset();
  Attempt(candidate, [&] {
    PlanRanks(candidate, unfused);
    if (!candidate.prediction) Predict(candidate);
    const int64_t bytes = BytesOnDevice(*candidate.memory, hardware_.device);
    if (bytes > hardware_.memory_bytes)
      candidate.Prune(Candidate::PrunedBy::kMemory,
                      DoesNotFit(FormatBytes(bytes), hardware_.memory_bytes));
  });
}

void Planner::Prescreen(std::vector<Candidate>& candidates, const Screening& how) const {
  // Neighbours share their blocks' costs, so a thread takes a run of them.
  constexpr int64_t kRun = 64;
  const int64_t count = std::ssize(candidates);
  const int64_t runs = CeilDiv(count, kRun);
  std::atomic<int64_t> done = 0;
  EachOnThreads(runs, AvailableCores(), [&](size_t turn) {
    // From both ends, so that two threads seldom wait for the same costs.
    const auto half = static_cast<int64_t>(turn / 2);
    const int64_t first = kRun * (turn % 2 == 0 ? half : runs - 1 - half);
    for (int64_t i = first; i < std::min(first + kRun, count); ++i, ++done) {
      if (candidates[i].status == Candidate::Status::kOk)
        Attempt(candidates[i], [&] { Predict(candidates[i]); });
    }
    how.progress(done, count, "predicting the candidates");
  });
  constexpr int64_t kWholeSpaceFactor = 6;
  const int64_t afforded = how.ops / std::ssize(packer_.model().forward.ops);
  const int64_t plans = count / kWholeSpaceFactor < afforded ? count : afforded;
  done = 0;
  PlanShortlist(
      candidates, hardware_.memory_bytes, plans, [&](const std::vector<Candidate*>& next) {
        const int64_t total = std::max(done + std::ssize(next), std::min(plans, count));
        EachOnThreads(next.size(), AvailableCores(), [&](size_t i) {
          how.progress(done, total, "planning the memory of " + ToString(next[i]->strategy));
          Plan(*next[i]);
          ++done;
        });
      });
}

}  // namespace shakedown
