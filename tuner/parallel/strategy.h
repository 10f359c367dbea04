#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "graph/tensor_type.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// How to divide the training of a model. docs/strategies.md explains the keys.
struct Strategy {
  enum class TensorMode { k1d, k2d, k25d, k3d };
  static constexpr int64_t kEveryBlock = INT32_MAX;

  int64_t dp = 1;
  int64_t tp = 1;
  TensorMode tp_mode = TensorMode::k1d;
  int64_t tp_depth = 1;
  int64_t pp = 1;
  int64_t zero = 0;
  Offload offload = Offload::kNone;
  // 0 for all of a replica's samples at once.
  int64_t micro_batch = 0;
  // The number of segments in each stage; 0 for none.
  int64_t recompute = 0;
  DType precision = DType::kFloat32;

  int ranks() const { return static_cast<int>(dp * tp * pp); }
  // Of the square or the cube that the tensor-parallel ranks form; in 1D, all of them.
  int64_t side() const;

  bool operator==(const Strategy&) const = default;
};

// Reads "key=value,...", and refuses settings that fit no model.
Strategy ParseStrategy(std::string_view text);
// Applies one "key=value", and returns the key as it is properly spelled.
std::string SetKey(Strategy& strategy, std::string setting);
std::string ValueOf(const Strategy& strategy, std::string_view key);
// With `dp`, and the other keys that are not at their defaults.
std::string ToString(const Strategy& strategy);

}  // namespace shakedown
