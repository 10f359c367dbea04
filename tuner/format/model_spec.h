// Names a model and its sizes. The command line and the Hugging Face importer fill in a ModelSpec,
// and tuner/models/ builds the model that it describes.

#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include "base/strings.h"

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

constexpr std::array kBuiltInModels = {"mlp", "ffn", "gpt2", "bert", "albert", "llama"};
inline Strings BuiltInModels() { return {kBuiltInModels.begin(), kBuiltInModels.end()}; }

// Whether `--model NAME` names a file or folder. A built-in model's name never does.
bool IsModelPath(const std::string& name);

}  // namespace shakedown
