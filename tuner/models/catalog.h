#pragma once

#include "tuner/models/model_builder.h"

namespace shakedown {

ForwardPass BuildMlp(ModelBuilder& model, const ModelSpec& spec);
ForwardPass BuildFfn(ModelBuilder& model, const ModelSpec& spec);
ForwardPass BuildGpt2(ModelBuilder& model, const ModelSpec& spec);
ForwardPass BuildBert(ModelBuilder& model, const ModelSpec& spec);
ForwardPass BuildAlbert(ModelBuilder& model, const ModelSpec& spec);
ForwardPass BuildDecoder(ModelBuilder& model, const ModelSpec& spec);

}  // namespace shakedown
