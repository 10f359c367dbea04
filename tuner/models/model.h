#pragma once

#include <optional>
#include <string>

#include "dataloader/dataset_spec.h"
#include "graph/program.h"

namespace shakedown {

enum class Activation { kGelu, kTanhGelu, kRelu, kSilu };

// What a Hugging Face configuration settles and no size flag does. Whatever is left empty takes the
// model's default.
struct Architecture {
  std::optional<int64_t> key_value_heads;
  std::optional<int64_t> head_dimension;
  // Of the feed-forward layer.
  std::optional<int64_t> inner_dimension;
  std::optional<int64_t> embedding_dimension;
  std::optional<Activation> activation;
  std::optional<double> norm_epsilon;
  // Whether the output layer shares the word embeddings. A value overrides the configuration's.
  std::optional<bool> tied_head;
  // The token whose embedding gets no gradient from the lookup. A negative id counts from the end.
  std::optional<int64_t> pad_token;
  int64_t classes = 2;
  double rotary_base = 10'000;
  // Of the initial weights.
  double deviation = 0.02;
  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  double classifier_dropout = 0;
};

// A built-in model and its sizes. Those left empty take the model's defaults.
struct ModelSpec {
  // Or the path of a Hugging Face config.json, or of its folder.
  std::string name;
  std::optional<int64_t> layers;
  std::optional<int64_t> dimension;
  std::optional<int64_t> heads;
  std::optional<int64_t> seq_len;
  std::optional<int64_t> vocab_size;
  // Replaces all of the architecture's rates.
  std::optional<double> dropout;
  // Global.
  int64_t batch_size = 8;
  Architecture architecture;
  // Leaves the weights beside a Hugging Face configuration unread.
  bool random_weights = false;
};

// How to train it.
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
  // The step by which the rate has fallen to zero; 0 for no decay.
  int64_t lr_decay_steps = 0;
  // What fp16 starts from.
  double loss_scale = 4096;
};

// What is to be trained, on the global batch and for one device.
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
};

constexpr const char* kLossVariable = "loss";

Strings BuiltInModels();

Model BuildModel(const ModelSpec& spec, const OpRegistry& registry);

}  // namespace shakedown
