// What the cost model says of a strategy.

#pragma once

#include <array>
#include <cstdint>
#include <numeric>

namespace shakedown {

struct Prediction {
  // Where the busiest rank's step goes. Collectives count only as far as kernels wait for them or
  // are slowed by them.
  enum Part {
    kForward,
    kBackward,
    kRecompute,
    kOptimizer,
    kTensorParallel,
    kContextParallel,
    kExpertParallel,
    kDataParallel,
    kPipelineTransfers,
    kOffload,
    kLaunches,
    kPipelineBubble,
    kParts
  };
  static constexpr std::array<const char*, kParts> kNames = {
      "forward",         "backward",        "recompute",
      "optimizer",       "tensor_parallel", "context_parallel",
      "expert_parallel", "data_parallel",   "pipeline_transfers",
      "offload",         "launches",        "pipeline_bubble"};

  std::array<double, kParts> seconds{};
  // Of the rank that needs the most. It is an estimate, which a memory plan replaces.
  int64_t bytes = 0;
  // Whether `recompute=auto` is expected to recompute anything.
  bool recomputes = false;
  // The step is expected to have more ops than one may.
  bool is_too_long = false;

  double step_seconds() const { return std::accumulate(seconds.begin(), seconds.end(), 0.0); }
};

}  // namespace shakedown
