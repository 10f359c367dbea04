#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/statistics.h"
#include "ops/fusion/step_counts.h"
#include "tuner/format/result.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// One strategy, and all that is known of it.
struct Candidate {
  // An unverified candidate ran, but no independent reference did.
  enum class Status { kOk, kUnverified, kFailed, kWrong, kPruned, kInvalid };

  Strategy strategy;
  Status status = Status::kOk;
  // Why it is not ok, or why it did not win.
  std::string reason;
  std::optional<ErrorType> error_type;
  std::optional<double> predicted_samples_per_second;
  // Of the rank that needs the most memory. Empty where it was not planned.
  std::optional<MemoryBreakdown> memory;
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
  // Samples per second, over `runs`, which must not be empty.
  Interval Speed() const;
};

std::string_view Name(Candidate::Status status);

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

  // Measured speed counts before predicted speed.
  void Sort();
  const Candidate* best() const;
};

}  // namespace shakedown
