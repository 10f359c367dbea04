// Changes what a model trains, whatever the model is: it freezes parameters, and adds low-rank
// adapters (LoRA) to linear layers.

#pragma once

#include <functional>

#include "tuner/import/hugging_face/peft.h"
#include "tuner/models/model.h"

namespace shakedown {

// Gives the place of a parameter's layer. Users may name a layer by that or by its own name.
using PlaceOf = std::function<ModulePlace(const std::string& parameter, const Shape& shape)>;

// A pattern is a run of a name's dotted parts, or a shell pattern for all of it.
void Freeze(Model& model, const Strings& patterns, const PlaceOf& place_of);

// Freezes every parameter but `heads`. The model computes what it did until the adapters train.
std::vector<Adapter> AddAdapters(Model& model, const LoraSettings& lora, const Strings& heads,
                                 const PlaceOf& place_of, const OpRegistry& registry);

// Keeps the frozen matrices in half precision where `stored_type` says that they came in it, so
// nothing is lost. Returns those.
std::map<std::string, DType> KeepFrozenInHalf(
    Model& model, const std::function<DType(const std::string&)>& stored_type,
    const OpRegistry& registry);

// As PyTorch's eval(): no dropout, and batch norm uses its running statistics.
void SetEvaluationMode(Model& model);

}  // namespace shakedown
