// A strategy is the user's shorthand for how to parallelize training, such as "dp=2,tp=4,zero=1".
// docs/strategies.md explains the keys. ParseStrategy refuses only what fits no model, and
// CompileStrategy (compile_strategy.h) checks a strategy against a model and turns it into a plan.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/tensor_type.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

struct Strategy {
  enum class TensorMode { k1d, k2d, k25d, k3d };
  enum class Pipeline { k1f1b, kInterleaved, kZeroBubble };
  static constexpr Recomputation kFullRecomputation = {Recomputation::Kind::kSegments, INT32_MAX};

  int64_t dp = 1;
  int64_t tp = 1;
  TensorMode tp_mode = TensorMode::k1d;
  int64_t tp_depth = 1;
  // 1 for sequence parallelism.
  int64_t sp = 0;
  int64_t cp = 1;
  ContextMode cp_mode = ContextMode::kAllGather;
  int64_t ep = 1;
  // See ParallelPlan::expert_capacity.
  double ep_capacity = 0;
  int64_t pp = 1;
  Pipeline schedule = Pipeline::k1f1b;
  // The stages of each pipeline rank.
  int64_t vpp = 1;
  int64_t zero = 0;
  // Hybrid sharding: ZeRO shards within groups of this many replicas. 0 for all of them.
  int64_t dp_shard = 0;
  Offload offload = Offload::kNone;
  // 0 for all of a replica's samples at once.
  int64_t micro_batch = 0;
  Recomputation recompute;
  DType precision = DType::kFloat32;
  // The type in which the gradients of fp32 parameters are summed across ranks.
  DType reduce_dtype = DType::kFloat32;

  // How many replicas ZeRO shards over.
  int64_t zero_group() const { return dp_shard > 0 ? dp_shard : dp; }
  int ranks() const { return static_cast<int>(dp * cp * tp * pp); }
  bool recomputes() const { return recompute.kind != Recomputation::Kind::kNone; }
  // The side of the grid of tensor-parallel ranks in 2D, 2.5D or 3D. In 1D it is `tp`.
  int64_t side() const;

  bool operator==(const Strategy&) const = default;
};

// Reads "key=value,...", and refuses settings that fit no model.
Strategy ParseStrategy(std::string_view text);
// Refuses keys that cannot go together.
void CheckKeys(const Strategy& strategy);
// Applies one "key=value", and returns the key as it is properly spelled.
std::string SetKey(Strategy& strategy, std::string setting);
std::string ValueOf(const Strategy& strategy, std::string_view key);
// With `dp`, and the other keys that are not at their defaults.
std::string ToString(const Strategy& strategy);

}  // namespace shakedown
