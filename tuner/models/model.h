// A model is what is to be trained: its startup program, and its forward program on the global
// batch, written for one device with no parallelism. A recipe says how to train it. Parallelize
// adds the backward pass and the optimizer. A model's programs point into the registry that built
// them.

#pragma once

#include <optional>
#include <string>

#include "dataloader/dataset_spec.h"
#include "graph/program.h"
#include "tuner/format/model_spec.h"

namespace shakedown {

// The optimizer and its hyperparameters.
struct Recipe {
  // The default for weights that are trained already, which the rate below would damage.
  static constexpr double kFineTuningRate = 5e-5;

  std::string optimizer = "adamw";
  double learning_rate = 1e-3;
  // Empty is 0.01 for adamw and 0 for the others. Biases and norms never decay.
  std::optional<double> weight_decay;
  // 0 for no clipping.
  double clip_norm = 0;
  int64_t lr_warmup_steps = 0;
  // The step by which the rate has fallen to its minimum; 0 for no decay.
  int64_t lr_decay_steps = 0;
  // What fp16 starts from.
  double loss_scale = 4096;
  double adam_beta1 = 0.9;
  double adam_beta2 = 0.999;
  double adam_epsilon = 1e-8;
  // How the rate decays: "linear" or "cosine".
  std::string lr_schedule = "linear";
  double min_learning_rate = 0;
};

struct Model {
  Program startup;
  // Its last output is the loss.
  Program forward;
  // A saved program's own optimizer, whose feeds are the gradients.
  std::optional<Program> update;
  int64_t batch_size = 1;
  // Synthetic data for each feed. The first is the input that `--data` replaces; if it holds
  // tokens, the fields that share its stream are read from the same file.
  std::vector<FieldSpec> fields;
  // The name and the sizes, for people.
  std::string description;
  bool synthetic_weights = false;
  // Otherwise a step is only the forward pass.
  bool trains = true;
};

constexpr const char* kLossVariable = "loss";

Model BuildModel(const ModelSpec& spec, const OpRegistry& registry);

}  // namespace shakedown
