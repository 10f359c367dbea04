#include "tuner/models/model.h"

#include "tuner/models/model_builder.h"

namespace shakedown {

TrainingModel BuildModel(const ModelSpec& spec, const Recipe& recipe, const OpRegistry& registry) {
  ModelBuilder model(registry);
  ForwardPass forward = BuildForwardPass(model, spec);
  model.main().Output(model.main().Name(forward.loss, kLossVariable));
  AppendTraining(model, forward.loss, recipe);
  return std::move(model).Finish(forward.description);
}

}  // namespace shakedown
