// Names a model and its sizes. The command line and the Hugging Face importer fill in a ModelSpec,
// and tuner/models/ builds the model that it describes.

#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include "base/strings.h"
#include "graph/tensor_type.h"

namespace shakedown {

enum class Activation { kGelu, kTanhGelu, kRelu, kSilu };

// How RoPE is stretched to longer sequences. The names are those of transformers' rope_parameters.
struct RopeScaling {
  // default, linear, dynamic, llama3, yarn or longrope.
  std::string type = "default";
  double factor = 1;
  // What the cosines and sines are multiplied by.
  double attention_factor = 1;
  int64_t original_length = 0;
  double low_freq_factor = 1;
  double high_freq_factor = 4;
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  std::vector<double> short_factor;
  std::vector<double> long_factor;
};

struct ExpertLayers {
  // 0 for a dense model.
  int64_t experts = 0;
  int64_t chosen = 0;
  int64_t inner_dimension = 0;
  // Whether the chosen experts' weights are rescaled to add up to 1.
  bool renormalizes = true;
  double balancing_coefficient = 0;
  // Every this many layers have experts, except those that are listed as dense.
  int64_t sparse_step = 1;
  std::vector<int64_t> dense_layers;
};

// Where the decoder families differ from Llama.
struct DecoderVariant {
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  bool normalizes_queries_and_keys = false;
  // Gemma scales its embeddings, and its norms by 1 + weight. It also normalizes each branch's
  // output.
  bool is_gemma = false;
  // 0 for the usual scale, and for no cap.
  double attention_scale = 0;
  double attention_softcap = 0;
  double logit_softcap = 0;
  // 0 for no sliding window. `slides` says which layers have it, and repeats if it is too short.
  int64_t window = 0;
  std::vector<bool> slides = {true};
  RopeScaling rope;
  // The share of each head that RoPE turns.
  double rotary_share = 1;
  // Where the layers with a window have a RoPE of their own, its base is not 0.
  double sliding_rotary_base = 0;
  RopeScaling sliding_rope;
  ExpertLayers experts;
};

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
  DecoderVariant decoder;
  // Whether BERT has a masked-LM head and no classifier. A value overrides the configuration's.
  std::optional<bool> masked_lm;
  int64_t token_types = 2;
  // In which the weights are published.
  DType stored_type = DType::kFloat32;
};

// A built-in model and its sizes. Those left empty take the model's defaults.
struct ModelSpec {
  // Or the path of a Hugging Face config.json or its folder, of a .pt2 archive, or of a saved
  // trial.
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
  // The inputs that have data. A transformer has attention_mask and token_type_ids only if they do.
  Strings fed_inputs;
  // The token that ends a document. Attention does not cross it.
  std::optional<int64_t> document_separator;
  // Of an archive's inputs, where those are dynamic.
  std::map<std::string, Shape> shapes;
};

constexpr std::array kBuiltInModels = {"mlp", "ffn", "gpt2", "bert", "albert", "llama"};
inline Strings BuiltInModels() { return {kBuiltInModels.begin(), kBuiltInModels.end()}; }

// The Hugging Face model types that are variants of the built-in llama.
inline constexpr std::array kDecoderTypes = {
    "llama", "mistral", "qwen2", "qwen3", "gemma2", "gemma3_text", "phi3", "mixtral", "qwen3_moe"};
bool IsDecoderType(const std::string& name);

// Whether `--model NAME` names a file or folder. A built-in model's name never does.
bool IsModelPath(const std::string& name);

}  // namespace shakedown
