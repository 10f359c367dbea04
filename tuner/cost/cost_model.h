// The cost model. It predicts a strategy's step from the costs of the model's distinct blocks,
// which it prices once for each layout. It adds them up into stages, adds what data parallelism,
// offload and recomputation cost, and plays the pipeline's schedule out. It runs nothing, and takes
// microseconds for a strategy whose layout it has seen.

#pragma once

#include <memory>

#include "tuner/cost/block_costs.h"
#include "tuner/cost/prediction.h"
#include "tuner/parallel/pipeline_schedules.h"

namespace shakedown {

// Any thread may call it.
class CostModel {
 public:
  // The arguments, and what `context` refers to, must outlive it.
  CostModel(const Model& model, const PricingContext& context);
  CostModel(const CostModel&) = delete;
  CostModel& operator=(const CostModel&) = delete;
  ~CostModel();

  // Refuses a strategy that cannot apply.
  Prediction Predict(const Strategy& strategy) const;
  // By pipeline rank, for a step that is cut short once it has filled and repeated itself.
  std::vector<std::vector<TimedAction>> Timeline(const Strategy& strategy) const;

  // The FLOPs of the model's matmuls and attention in a step, as MFU counts them.
  double model_flops() const { return model_flops_; }

 private:
  struct Caches;

  const Model& model_;
  PricingContext context_;
  DistinctBlocks blocks_;
  double model_flops_ = 0;
  std::unique_ptr<Caches> caches_;
};

}  // namespace shakedown
