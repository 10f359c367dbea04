// Estimates a strategy's memory per rank and its throughput from a few sums over the forward
// program, without parallelizing it. The figures are rough. They serve only to choose, among
// thousands of strategies, the few that are worth planning exactly.

#pragma once

#include "tuner/cost/hardware.h"
#include "tuner/models/model.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

struct Estimate {
  int64_t bytes = 0;
  double samples_per_second = 0;
};

class Estimator {
 public:
  // The arguments must outlive it.
  Estimator(const Model& model, const Hardware& hardware);

  // Throws if the strategy cannot apply.
  Estimate Of(const Strategy& strategy) const;

 private:
  double BytesOf(const Strategy& strategy, double samples, double micro_batches) const;
  double SecondsOf(const Strategy& strategy, double samples, double micro_batches) const;

  const Model& model_;
  const Hardware& hardware_;
  double parameters_ = 0;
  double blocks_ = 0;
  // The rest is per sample. The first two count the elements that cross a block boundary, and all
  // activation elements.
  double boundary_ = 0;
  double activations_ = 0;
  double matmul_flops_ = 0;
  double other_bytes_ = 0;
};

}  // namespace shakedown
