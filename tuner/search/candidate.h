#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/statistics.h"
#include "ops/fusion/step_counts.h"
#include "runtime/memory_profile.h"
#include "tuner/cost/prediction.h"
#include "tuner/format/result.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// One strategy, and all that is known of it.
struct Candidate {
  // An unverified candidate ran, but no independent reference did.
  enum class Status { kOk, kUnverified, kFailed, kWrong, kPruned, kInvalid };

  enum class PrunedBy { kMemory, kSlower, kNotTried };

  Strategy strategy;
  Status status = Status::kOk;
  // Why it is not ok, or why it did not win.
  std::string reason;
  std::optional<ErrorType> error_type;
  PrunedBy pruned_by = PrunedBy::kNotTried;
  // Both are empty only where the strategy cannot apply.
  std::optional<Prediction> prediction;
  std::optional<double> predicted_samples_per_second;
  // Of the rank that needs the most memory. Empty where it was not planned.
  std::optional<MemoryBreakdown> memory;
  MemoryProfile memory_profile;
  // What `recompute=auto` chose, in words.
  std::string recomputed;
  // Of the rank that would launch the most on a GPU. Zeros where it was not planned.
  StepCounts counts;
  // Its runs that succeeded, in order.
  std::vector<TrialResult> runs;
  // Where its trial is, inside the search's folder.
  std::string folder;
  // The strategy of the reference that its first run was compared with.
  std::string checked_against;

  bool MayWin() const { return status == Status::kOk || status == Status::kUnverified; }

  void Reject(Status why, std::string text) {
    status = why;
    reason = std::move(text);
  }
  void Prune(PrunedBy cause, std::string text) {
    pruned_by = cause;
    Reject(Status::kPruned, std::move(text));
  }
  // The parts of the planned memory by their names in JSON. They add up to its total.
  std::vector<std::pair<std::string, int64_t>> MemoryByKind() const;
  // Samples per second, over `runs`, which must not be empty.
  Interval Speed() const;
};

std::string_view Name(Candidate::Status status);

// The strategy without what only trades time for memory.
Strategy MeshShapeOf(const Strategy& strategy);

// How much there is to set up, and to go wrong, beyond plain data parallelism.
int Complexity(const Strategy& strategy);

// Turns the time of a step into the figures that people compare.
struct Workload {
  int64_t batch_size = 0;
  // 0 for a model whose input is not tokens.
  int64_t tokens_per_sample = 0;
  // The model's in a step, and a device's in a second. The second is 0 where it is not known.
  double flops = 0;
  double peak_flops = 0;
  // To train on; 0 if not given.
  double tokens = 0;

  // All four take a candidate that has a prediction. The first is over all its devices.
  double TokensPerSecond(const Candidate& candidate) const;
  double Mfu(const Candidate& candidate) const;
  double Days(const Candidate& candidate) const;
  double GpuHours(const Candidate& candidate) const;
};

// The answer for one of several numbers of devices and batch sizes.
struct ScalingRow {
  int devices = 0;
  Workload workload;
  std::optional<Candidate> best;
};

// What bench, tune and plan find.
struct Ranking {
  // The best first, if there is one.
  std::vector<Candidate> candidates;
  int trials_run = 0;
  // The strategies that could not be told from the best.
  Strings tied;
  // What the conclusion must say about the best, beside its speed.
  Strings caveats;
  // What else the conclusion adds, such as why an export is missing.
  Strings notes;
  // Of the model; 0 leaves it out of the JSON.
  int64_t parameter_count = 0;
  Workload workload;
  std::vector<ScalingRow> scaling;

  // Measured speed counts before predicted speed.
  void Sort();
  const Candidate* best() const;
};

}  // namespace shakedown
