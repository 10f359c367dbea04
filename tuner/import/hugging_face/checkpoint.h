// Converts between a built-in model's parameters and a Hugging Face checkpoint in the safetensors
// format, in both directions. It renames, transposes and slices tensors as transformers stores
// them. Each tensor is converted only when it is asked for, so only one need be in memory.

#pragma once

#include <functional>
#include <map>

#include "graph/program.h"
#include "tuner/format/model_spec.h"
#include "tuner/import/hugging_face/safetensors.h"

namespace shakedown {

// The published weights beside a Hugging Face configuration, matched to a model's parameters.
struct Checkpoint {
  // Each converts one tensor when called.
  std::map<std::string, std::function<HostTensor()>> parameters;
  // What each was converted from.
  std::map<std::string, DType> stored_types;
  // What the user should know about parameters that keep their random start.
  Strings notes;
};

// Whether there are weights in the safetensors format beside the model's configuration.
bool HasReadableWeights(const ModelSpec& spec);

// Whether the configuration ties the output layer to the word embeddings, while the checkpoint
// holds different values for the two. transformers then leaves them untied.
bool StoresUntiedHead(const ModelSpec& spec);

// `main` is the serial program of `spec`. All names, types and shapes are checked here. The result
// is empty for a built-in model. Weights in another format are refused.
Checkpoint OpenCheckpoint(const ModelSpec& spec, const Program& main);

// The other way: a configuration's trained parameters, under the names and in the layouts that
// transformers loads. Rows of a table that were not trained come from the checkpoint, if it has
// them.
PendingTensors AsPublished(const ModelSpec& spec, const PendingTensors& parameters);
// The text of the configuration, changed where it would not describe those tensors: their sizes,
// their type, which is fp32, the class that has their head, and whether that is tied.
std::string PublishedConfig(const ModelSpec& spec);

}  // namespace shakedown
