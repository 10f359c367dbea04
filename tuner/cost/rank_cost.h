// Adds the costs of blocks up for one pipeline rank under one strategy, with what ZeRO, offload and
// recomputation make of them.

#pragma once

#include "tuner/cost/block_costs.h"
#include "tuner/cost/op_time.h"
#include "tuner/cost/prediction.h"
#include "tuner/parallel/pipeline_schedules.h"

namespace shakedown {

// What all ranks' costs follow from.
struct StepFacts {
  const Strategy& strategy;
  int64_t micro_batches;
  const Hardware& hardware;
  const BlockCosts& costs;
  // Both are by stage.
  const std::vector<DistinctBlocks::Stage>& stages;
  const std::vector<int64_t>& in_flight;
};

class RankCost {
 public:
  using Parts = std::array<double, Prediction::kParts>;

  // Also sets the seconds of the rank's stages.
  RankCost(const StepFacts& step, int rank, std::vector<StageSeconds>& stage_seconds);

  // Seconds for each micro-batch, and those before the first and after the last.
  const Parts& each() const { return each_; }
  const Parts& before() const { return before_; }
  const Parts& after() const { return after_; }
  double bytes() const { return bytes_; }
  bool recomputes() const { return recomputes_; }
  double ops() const { return ops_; }
  double trained_elements() const { return dense_.trained_elements + experts_.trained_elements; }

 private:
  struct Recomputed {
    PassCost cost;
    double saved_bytes = 0;
    double working_bytes = 0;
  };

  template <typename Visit>
  void ForEachPortion(const Visit& visit) const;
  double ShardsOf(bool experts) const;
  double GatheredBytes(const ParameterSizes& sizes) const;
  double AmongReplicas(bool experts, double bytes, double tensors, bool reduces) const;
  double Exposed(double transfer, double compute, double pieces) const;
  double TransferInto(int stage) const;

  void CountState();
  Recomputed InSegments(int stage) const;
  Recomputed AtLevel(int stage, RecomputeChoices::Level level) const;
  double BytesWith(double saved, double working) const;
  void ChooseRecomputation();
  void PriceStage(int stage, const PassCost& recomputed, StageSeconds& seconds);
  void PriceStepEnds();

  const StepFacts& step_;
  const Strategy& strategy_;
  int rank_;
  ParameterSizes dense_;
  ParameterSizes experts_;
  double blocks_ = 0;
  double ops_ = 0;
  // What stays all through a step, and the gradients.
  double state_bytes_ = 0;
  double gradient_bytes_ = 0;
  // By chunk.
  std::vector<Recomputed> recomputed_;
  bool recomputes_ = false;
  double bytes_ = 0;
  Parts each_{};
  Parts before_{};
  Parts after_{};
};

}  // namespace shakedown
