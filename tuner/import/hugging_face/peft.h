// Writes low-rank adapters under the names, and with the adapter_config.json, that peft loads.

#pragma once

#include "base/strings.h"
#include "tuner/import/hugging_face/safetensors.h"

namespace shakedown {

struct LoraSettings {
  // 0 for no adapters.
  int64_t rank = 0;
  // An adapter's result is scaled by alpha / rank. Empty is the rank.
  std::optional<double> alpha;
  double dropout = 0;
  // A layer counts only where its own module runs it, as the scopes of an exported graph tell.
  bool by_module_calls = false;
  // Ends of module names. Empty is every linear layer but the output head.
  Strings targets;

  double Alpha() const { return alpha.value_or(static_cast<double>(rank)); }
};

// A linear layer's place in the PyTorch module that peft will wrap.
struct ModulePlace {
  std::string module;
  // Where several of our layers are one module: all their outputs, and this one's first.
  int64_t all_outputs = 0;
  int64_t first_output = 0;
};

struct Adapter {
  ModulePlace place;
  // The names of its parameters, [rank, inputs] and [outputs, rank].
  std::string a;
  std::string b;
};

// `heads` are the other parameters that train, under the module's names for them.
PendingTensors AsPeftTensors(const std::vector<Adapter>& adapters, const PendingTensors& parameters,
                             const PendingTensors& heads);
// `task` is empty for a module that is not one of transformers'.
std::string PeftConfig(const LoraSettings& lora, const std::vector<Adapter>& adapters,
                       const Strings& head_modules, const std::string& base_model,
                       const std::string& task);

}  // namespace shakedown
