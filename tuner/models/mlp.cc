#include <cmath>

#include "tuner/models/model_builder.h"

namespace shakedown {

// Square linear layers with an erf GELU between them, and a mean squared error.
ForwardPass BuildMlp(ModelBuilder& model, const ModelSpec& spec) {
  const int64_t layers = spec.layers.value_or(4);
  const int64_t width = spec.dimension.value_or(1024);
  TensorType type{DType::kFloat32, {spec.batch_size, width}};
  if (spec.seq_len) type.shape.insert(type.shape.begin() + 1, *spec.seq_len);
  ValueId x = model.Input({.name = "x", .type = type, .stream = 0, .low = -1, .high = 1});
  const ValueId y = model.Input({.name = "y", .type = type, .stream = 1, .low = -1, .high = 1});

  Builder& main = model.main();
  for (int64_t layer = 0; layer < layers; ++layer) {
    if (layer > 0) x = model.Dropout(main.Emit("gelu", {{"X", x}}), spec.dropout);
    x = model.Linear(fmt::format("fc.{}", layer), x, width, 1 / std::sqrt(width));
  }
  const ValueId error = main.Emit("elementwise_sub", {{"X", x}, {"Y", y}});
  return {main.Emit("mean", {{"X", main.Emit("square", {{"X", error}})}}),
          fmt::format("mlp: {} layer(s), dimension {}{}", layers, width,
                      spec.seq_len ? fmt::format(", sequence {}", *spec.seq_len) : "")};
}

}  // namespace shakedown
