#include "tuner/models/model.h"

#include "tuner/models/model_builder.h"

namespace shakedown {

TrainingModel BuildModel(const ModelSpec& spec, const Recipe& recipe, const OpRegistry& registry) {
  constexpr int64_t kMaxLayers = 10'000;
  const std::map<std::string, ForwardPass (*)(ModelBuilder&, const ModelSpec&)> models = {
      {"gpt2", BuildGpt2}, {"mlp", BuildMlp}};
  Require(models.contains(spec.name), "there is no built-in model '{}'; there are gpt2 and mlp",
          spec.name);
  Require(spec.layers.value_or(1) <= kMaxLayers, "--layers is past the limit of {}", kMaxLayers);
  Require(spec.dropout >= 0 && spec.dropout < 1, "--dropout must be in [0, 1), not {}",
          spec.dropout);

  ModelBuilder model(registry);
  ForwardPass forward = models.at(spec.name)(model, spec);
  if (spec.dropout > 0) forward.description += fmt::format(", dropout {}", spec.dropout);
  model.main().Output(model.main().Name(forward.loss, kLossVariable));
  AppendTraining(model, forward.loss, recipe);
  return std::move(model).Finish(forward.description);
}

}  // namespace shakedown
