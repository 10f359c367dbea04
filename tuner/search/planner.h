// Learns what it can of candidates without running them. The cost model predicts the speed and
// estimates the memory of any number of them. A plan then gives one's memory exactly, by
// parallelizing the model and laying out each stage's arena as the trial would.

#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tuner/cost/cost_model.h"
#include "tuner/cost/hardware.h"
#include "tuner/pack/model_packer.h"
#include "tuner/search/candidate.h"

namespace shakedown {

// How far a search plans its candidates.
struct Screening {
  // Beside those that the recommendation needs, it plans the fastest others, until it has gone
  // through this many ops of the forward program. Each takes about half a millisecond. A space of a
  // few times as many is planned whole.
  int64_t ops = 0;
  // Any thread may call it.
  std::function<void(int64_t done, int64_t total, const std::string& activity)> progress =
      [](int64_t, int64_t, const std::string&) {};
};

class Planner {
 public:
  // The arguments must outlive it.
  Planner(const ModelPacker& packer, const Hardware& hardware, RunSettings settings = {});

  // Predicts every candidate, and plans the promising ones. Only those that are planned and fit
  // stay ok. They include the simplest that is about as fast as the fastest, and the simplest of
  // all.
  void Prescreen(std::vector<Candidate>& candidates, const Screening& how) const;
  // The memory is exactly that of the candidate's trial, run with the planner's settings, or
  // `unfused` as a reference is.
  void Plan(Candidate& candidate, bool unfused = false) const;

  const CostModel& cost_model() const { return cost_model_; }
  Workload workload() const;
  // Why the GPU's kernels could not be loaded, if so. The memory then lacks their workspace.
  const std::string& why_no_kernels() const { return why_no_kernels_; }

 private:
  void Predict(Candidate& candidate) const;
  void PlanRanks(Candidate& candidate, bool unfused) const;

  const ModelPacker& packer_;
  const Hardware& hardware_;
  RunSettings settings_;
  std::string why_no_kernels_;
  KernelRegistry kernels_;
  CostModel cost_model_;
};

}  // namespace shakedown
