#include "tuner/search/bench_strategies.h"

#include <algorithm>

#include "tuner/search/space.h"

namespace shakedown {

std::vector<Candidate> TensorParallelCandidates(int devices) {
  using TensorMode = Strategy::TensorMode;
  const Space space{
      .ranks = devices,
      .only = {{"pp", {"1"}}, {"zero", {"0"}}, {"micro_batch", {""}}, {"recompute", {"none"}}}};
  std::vector<Candidate> rows;
  for (const Strategy& strategy : space.List()) {
    if (strategy.tp == 1 || strategy.dp == 1 || strategy.tp_mode == TensorMode::k2d)
      rows.push_back({strategy});
  }
  const auto require = [&](const Strategy& smallest, const char* needs) {
    const auto has_mode = [&](const Candidate& row) {
      return row.strategy.tp > 1 && row.strategy.tp_mode == smallest.tp_mode;
    };
    if (std::ranges::any_of(rows, has_mode)) return;
    rows.push_back({smallest, Candidate::Status::kInvalid,
                    fmt::format("it needs {}, not {}", needs, devices)});
  };
  require({.tp = 2}, "2 devices or more");
  require({.tp = 4, .tp_mode = TensorMode::k2d},
          "4, 9, 16 or another square of devices, or a multiple of one");
  require({.tp = 8, .tp_mode = TensorMode::k25d, .tp_depth = 2},
          "8, 18, 27 or another few squares of devices");
  require({.tp = 8, .tp_mode = TensorMode::k3d}, "8, 27, 64 or another cube of devices");
  return rows;
}

Strings PresetNames() { return {"torch_ddp", "torch_ddp_fp16", "low_level_zero", "gemini"}; }

Strategy PresetNamed(const std::string& name, int devices) {
  return {.dp = devices,
          .zero = name == "gemini"           ? 3
                  : name == "low_level_zero" ? 1
                                             : 0,
          .precision = name == "torch_ddp" ? DType::kFloat32 : DType::kFloat16};
}

}  // namespace shakedown
