#include "tuner/models/model.h"

#include "tuner/models/model_builder.h"

namespace shakedown {

Model BuildModel(const ModelSpec& spec, const OpRegistry& registry) {
  ModelBuilder model(registry);
  ForwardPass forward = BuildForwardPass(model, spec);
  model.main().Output(model.main().Name(forward.loss, kLossVariable));
  return std::move(model).Finish(spec.batch_size, forward.description);
}

}  // namespace shakedown
