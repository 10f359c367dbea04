#pragma once

#include <functional>
#include <map>

#include "graph/host_tensor.h"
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

}  // namespace shakedown
