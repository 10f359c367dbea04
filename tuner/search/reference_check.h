#pragma once

#include <map>
#include <optional>

#include "tuner/search/equality.h"
#include "tuner/search/planner.h"
#include "tuner/search/trial_store.h"

namespace shakedown {

// Decides whether candidates train as the serial run does.
//
// A reference never shares the mechanism that it vouches for. It runs without fusion, overlap or a
// CUDA graph, and it is the first of these that fits and runs: the serial program; one rank with
// micro-batches, recomputation and offload; a candidate of another layout. With batch norm it takes
// its statistics over the same samples as the candidate.
class ReferenceCheck {
 public:
  // The arguments must outlive it. A rank that has the host to itself may take `lone_rank_bytes`.
  ReferenceCheck(const Model& model, const Planner& planner, TrialStore& store,
                 const RunSettings& settings, int64_t lone_rank_bytes,
                 const std::vector<Candidate>& candidates);

  // Runs the strategy's reference, if that has not been done, and returns the step of its first
  // update: 0, unless fp16 overflows at first.
  int64_t Prepare(const Strategy& strategy);
  // Whether cuDNN would draw the strategy's attention dropout. Its masks depend on the strategy, so
  // the candidate is then checked in a run of its own, without that dropout.
  bool NeedsOwnRun(const Strategy& strategy) const;
  // Makes that run, which differs from the timed one in nothing else, and judges it.
  void JudgeOwnRun(Candidate& candidate, RunSettings settings);
  // Marks the candidate as wrong or unverified, or leaves it ok. `run` had --digest and `settings`.
  void Judge(Candidate& candidate, const TrialResult& run, const RunSettings& settings);

  // The runs that it has made or recalled.
  int runs() const { return static_cast<int>(runs_.size()); }
  const Strings& notes() const { return notes_; }

 private:
  // The first few that fit, the best first. `wanted` may stop the search early.
  std::vector<Strategy> References(const Strategy& strategy, size_t wanted);
  std::vector<Strategy> OneRankChoices(const Strategy& strategy) const;
  std::vector<Strategy> OtherMeshShapes(const Strategy& strategy) const;
  bool IsRejected(const Strategy& reference) const;
  bool Fits(const Strategy& reference);
  const TrialResult& Run(const Strategy& reference, bool perturbed = false,
                         int64_t skip_updates = 0);
  // Empty if the two could not be made to update in the same step.
  std::optional<Agreement> Compare(const Strategy& strategy, TrialResult run,
                                   const RunSettings& settings, const Strategy& reference);
  void Note(std::string note);

  const Model& model_;
  const Planner& planner_;
  TrialStore& store_;
  const RunSettings& settings_;
  int64_t lone_rank_bytes_;
  const std::vector<Candidate>& candidates_;
  std::map<std::string, int64_t> elements_;
  // By strategy.
  std::map<std::string, bool> fits_;
  // By strategy and the run's name.
  std::map<std::string, TrialResult> runs_;
  Strings notes_;
};

}  // namespace shakedown
