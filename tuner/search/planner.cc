#include "tuner/search/planner.h"

#include <algorithm>
#include <atomic>
#include <future>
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
#include "tuner/parallel/unroll.h"
#include "tuner/trial/fused_step.h"

namespace shakedown {
namespace {

using Status = Candidate::Status;

// Planning takes about a millisecond for each op of the forward program, and this many in all are
// planned before estimates take over.
constexpr int64_t kMostPlannedOps = 60'000;

// A machine without the CUDA module can still plan for GPUs, taking every op to have a kernel that
// needs no workspace.
KernelRegistry KernelsOf(const Hardware& hardware, const OpRegistry& ops, std::string& why_none) {
  if (hardware.device == "cpu") return CpuKernels();
  try {
    return CudaKernels();
  } catch (const Error& error) {
    why_none = error.what();
    KernelRegistry any("cuda");
    for (const auto& [name, def] : ops.all()) any.Add(name, {});
    any.Add(FusionDef(false).name, {});
    return any;
  }
}

// The arena of a stage's whole step of `all` micro-batches, from a step that is just long enough to
// fill the pipeline, repeat itself and drain. Further micro-batches take the same offsets
// (runtime/packing.h).
MemoryBreakdown MemoryOf(Program startup, Program step, int64_t planned, int64_t all, int in_flight,
                         const KernelRegistry& kernels) {
  const ExecutionPlan plan = PlanExecution(std::move(startup), std::move(step), kernels);
  MemoryBreakdown memory = plan.memory;
  if (planned < all) {
    const int64_t storage = (all - planned) * StorageOfMicroBatch(plan.main, in_flight);
    memory.workspace += storage;
    memory.total += storage;
  }
  return memory;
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
      kernels_(KernelsOf(hardware, packer.ops(), why_no_kernels_)) {}

// A pipeline takes one micro-batch through every stage, and then each of the others at the pace of
// the slowest.
void Planner::PlanStages(Candidate& candidate, bool unfused) const {
  RunSettings settings = settings_;
  settings.no_fusion |= unfused;
  candidate.memory.reset();
  candidate.counts = {};
  SetThreadCount(static_cast<int>(hardware_.threads));
  ParallelProgram parallel = packer_.Divide(candidate.strategy);
  const ParallelPlan& plan = parallel.plan;
  const int64_t micro_batches = plan.micro_batches();
  double slowest = 0;
  double first = 0;
  double rest = 0;
  for (int rank = 0; rank < plan.pipeline_ranks(); ++rank) {
    RankProgram& own = parallel.programs[rank];
    const FusedProgram fused(std::move(own.main), packer_.ops(), settings);
    const auto step_of = [&](int64_t count) {
      return fused.Step(own.schedule.empty() ? own.schedule : plan.schedule(rank, count));
    };
    const auto price = [&](int64_t count) {
      const Program step = step_of(count);
      return std::pair(SecondsOf(step, parallel.GroupsOf(rank * plan.mesh.size()), hardware_),
                       CountOnGpu(step));
    };
    // Pricing takes about as long as the memory plan, so it runs beside that.
    auto prices = std::async(std::launch::async, [&] {
      const auto one = price(1);
      return std::pair(one, own.schedule.empty() ? one : price(2));
    });
    const auto in_flight = static_cast<int>(WarmUpOf(own.schedule));
    const int64_t planned = std::min<int64_t>(micro_batches, 2 * in_flight + 2);
    const MemoryBreakdown memory = MemoryOf(std::move(own.startup), step_of(planned), planned,
                                            micro_batches, in_flight, kernels_);
    if (!candidate.memory || memory.total > candidate.memory->total) candidate.memory = memory;

    const auto [one, two] = prices.get();
    const double each = own.schedule.empty() ? one.first : two.first - one.first;
    slowest = std::max(slowest, each);
    first += each;
    rest = std::max(rest, one.first - each);
    const auto total = [&](int64_t of_one, int64_t of_two) {
      return of_one + (micro_batches - 1) * (of_two - of_one);
    };
    const StepCounts counts{total(one.second.launches, two.second.launches),
                            total(one.second.memory_bound_bytes, two.second.memory_bound_bytes)};
    if (counts.launches > candidate.counts.launches) candidate.counts = counts;
  }
  const double seconds = first + static_cast<double>(micro_batches - 1) * slowest + rest;
  candidate.predicted_samples_per_second =
      static_cast<double>(packer_.model().batch_size) / seconds;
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
  const int64_t bytes =
      candidate.memory->total + (hardware_.device == "cpu" ? candidate.memory->on_host : 0);
  if (bytes > hardware_.memory_bytes)
    candidate.Reject(Status::kPruned, DoesNotFit(bytes, hardware_, ""));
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
