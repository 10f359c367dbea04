#pragma once

#include <functional>
#include <map>

#include "tuner/models/hugging_face/safetensors.h"
#include "tuner/models/model.h"

namespace shakedown {

// The published weights beside a Hugging Face configuration, matched to a model's parameters.
struct Checkpoint {
  // Each converts one tensor when called, so that only one need be in memory.
  std::map<std::string, std::function<HostTensor()>> parameters;
  // What the user should know about parameters that keep their random start.
  Strings notes;
};

// `main` is the serial program of `spec`. All names, types and shapes are checked here. The result
// is empty for a built-in model.
Checkpoint OpenCheckpoint(const ModelSpec& spec, const Program& main);

// The other way: a configuration's trained parameters, under the names and in the layouts that
// transformers loads. Rows of a table that were not trained come from the checkpoint, if it has
// them.
PendingTensors AsPublished(const ModelSpec& spec, const PendingTensors& parameters);
// The text of the configuration, with the sizes of those tensors where they differ from its own.
std::string PublishedConfig(const ModelSpec& spec);

}  // namespace shakedown
