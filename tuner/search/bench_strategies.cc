#include "tuner/search/bench_strategies.h"

#include <algorithm>
#include <numeric>

#include "tuner/search/space.h"

namespace shakedown {

namespace {

// Each of the other ways to use all the devices, by itself.
std::vector<Strategy> TransformerLayouts(int devices, const ModelOutline& model) {
  using enum Strategy::Pipeline;
  std::vector<Strategy> layouts = {{.tp = devices, .sp = 1}};
  for (const ContextMode mode :
       {ContextMode::kAllGather, ContextMode::kRing, ContextMode::kUlysses})
    layouts.push_back({.cp = devices, .cp_mode = mode});
  if (model.experts > 0)
    layouts.push_back({.dp = devices, .ep = std::gcd<int64_t>(devices, model.experts)});
  for (const Strategy::Pipeline schedule : {k1f1b, kInterleaved, kZeroBubble})
    layouts.push_back({.pp = devices,
                       .schedule = schedule,
                       .vpp = schedule == kInterleaved ? 2 : 1,
                       .micro_batch = 1});
  return layouts;
}

}  // namespace

std::vector<Candidate> LayoutCandidates(int devices, const ModelOutline& model) {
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
  if (devices > 1 && model.is_transformer) {
    for (const Strategy& strategy : TransformerLayouts(devices, model)) rows.push_back({strategy});
  }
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
