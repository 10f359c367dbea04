#include <cmath>

#include "tuner/models/catalog.h"

namespace shakedown {
namespace {

using Layer = std::function<ValueId(int64_t index, ValueId x, int64_t width)>;

// Layers that keep the width, and a mean squared error.
ForwardPass Regression(ModelBuilder& model, const ModelSpec& spec, int64_t usual_layers,
                       const Layer& layer) {
  const int64_t layers = spec.layers.value_or(usual_layers);
  const int64_t width = spec.dimension.value_or(1024);
  TensorType type{DType::kFloat32, {spec.batch_size, width}};
  if (spec.seq_len) type.shape.insert(type.shape.begin() + 1, *spec.seq_len);
  ValueId x = model.Input({.name = "x", .type = type, .stream = 0, .low = -1, .high = 1});
  const ValueId y = model.Input({.name = "y", .type = type, .stream = 1, .low = -1, .high = 1});

  for (int64_t index = 0; index < layers; ++index) x = layer(index, x, width);
  Builder& main = model.main();
  const ValueId error = main.Emit("elementwise_sub", {{"X", x}, {"Y", y}});
  return {main.Emit("mean", {{"X", main.Emit("square", {{"X", error}})}}),
          fmt::format("{}: {} layer(s), dimension {}{}", spec.name, layers, width,
                      spec.seq_len ? fmt::format(", sequence {}", *spec.seq_len) : "")};
}

}  // namespace

// Square linear layers with an erf GELU between them.
ForwardPass BuildMlp(ModelBuilder& model, const ModelSpec& spec) {
  return Regression(model, spec, 4, [&](int64_t index, ValueId x, int64_t width) {
    if (index > 0) {
      x = model.Dropout(model.main().Emit("gelu", {{"X", x}}), spec.dropout.value_or(0));
    }
    return model.Linear(fmt::format("fc.{}", index), x, width, 1 / std::sqrt(width));
  });
}

// A transformer's feed-forward blocks on their own.
ForwardPass BuildFfn(ModelBuilder& model, const ModelSpec& spec) {
  return Regression(model, spec, 2, [&](int64_t index, ValueId x, int64_t width) {
    const std::string name = fmt::format("h.{}", index);
    const InModule scope(model, name);
    x = model.Linear(name + ".fc", x, 4 * width, 1 / std::sqrt(width));
    x = model.main().Emit("gelu", {{"X", x}});
    x = model.Linear(name + ".proj", x, width, 1 / std::sqrt(4 * width));
    return model.Dropout(x, spec.dropout.value_or(0));
  });
}

}  // namespace shakedown
