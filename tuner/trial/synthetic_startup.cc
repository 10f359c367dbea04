#include "tuner/trial/synthetic_startup.h"

#include <cmath>
#include <unordered_map>
#include "graph/builder.h"

namespace shakedown {

namespace {

// Keeps activations near unit size: matrices are [in, out], and filters [out, in, height, width].
std::pair<double, double> UsualRange(const Shape& shape) {
  if (shape.size() < 2) return {-0.1, 0.1};
  const int64_t inputs = shape.size() == 2 ? shape[0] : Elements(shape) / shape[0];
  const double bound = std::sqrt(3 / static_cast<double>(inputs));
  return {-bound, bound};
}

}  // namespace

Program SyntheticStartup(const Program& main, const OpRegistry& registry) {
  std::unordered_map<ValueId, std::pair<double, double>> typical;
  ForEachOp(main.ops, [&](const Op& op) {
    for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
      const auto& range = op.def->inputs[slot].typical;
      if (range && !op.inputs[slot].empty()) typical.emplace(op.inputs[slot].front(), *range);
    }
  });

  Builder builder(registry);
  for (const State& state : main.state) {
    if (state.in == kNoValue) continue;
    const TensorType& type = main.type(state.in);
    Attributes attributes = {{"shape", type.shape}, {"dtype", Code(type.dtype)}};
    if (IsFloat(type.dtype)) {
      const auto [low, high] = typical.try_emplace(state.in, UsualRange(type.shape)).first->second;
      attributes.insert({{"min", low}, {"max", high}});
    }
    builder.Store(state.name, builder.Emit(IsFloat(type.dtype) ? "uniform_random" : "fill_constant",
                                           {}, attributes));
  }
  return std::move(builder).Finish();
}

}  // namespace shakedown
