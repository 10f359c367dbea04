// Learns what it can of candidates without running them. It parallelizes the model under a
// candidate's strategy and plans each stage's memory as the trial would, while the speed is only
// the cost model's prediction. A candidate that cannot apply or does not fit is marked as such.

#pragma once

#include "runtime/kernel.h"
#include "tuner/cost/hardware.h"
#include "tuner/format/run_settings.h"
#include "tuner/pack/model_packer.h"
#include "tuner/search/candidate.h"

namespace shakedown {

class Planner {
 public:
  // The arguments must outlive it.
  Planner(const ModelPacker& packer, const Hardware& hardware, RunSettings settings = {});

  // Marks those that cannot apply as invalid and those that do not fit as pruned, and predicts the
  // speed and memory of the rest. Where there are too many to plan in a few seconds, only those
  // that an estimate finds most promising are planned, and the others are pruned.
  void Prescreen(std::vector<Candidate>& candidates) const;
  // The memory is exactly that of the candidate's trial, run with the planner's settings, or
  // `unfused` as a reference is.
  void Plan(Candidate& candidate, bool unfused = false) const;

  // Why the GPU's kernels could not be loaded, if so. The memory then lacks their workspace.
  const std::string& why_no_kernels() const { return why_no_kernels_; }

 private:
  void PlanStages(Candidate& candidate, bool unfused) const;
  void PlanMostPromising(const std::vector<Candidate*>& candidates, size_t budget) const;
  static void PruneNeedlessRecomputation(std::vector<Candidate>& candidates);
  void PlanAll(const std::vector<Candidate*>& candidates) const;

  const ModelPacker& packer_;
  const Hardware& hardware_;
  RunSettings settings_;
  std::string why_no_kernels_;
  KernelRegistry kernels_;
};

}  // namespace shakedown
