#include "tuner/import/hugging_face/config.h"

#include <algorithm>

#include "base/json.h"
#include "base/strings.h"

// The keys, and the values that absent ones stand for, are those of transformers' configuration
// classes.

namespace shakedown {
namespace {

std::string Shown(const SortedJson& value) {
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : JsonLine(value);
}

// Checked reads of a JSON object. A key that is null counts as absent.
class Keys {
 public:
  explicit Keys(const SortedJson& object) : object_(object) {
    Require(object.is_object(), "expected a JSON object, not {}", Shown(object));
  }

  const SortedJson* Find(const char* key) const {
    const auto found = object_.find(key);
    return found == object_.end() || found->is_null() ? nullptr : &*found;
  }

  std::optional<int64_t> Size(const char* key) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return std::nullopt;
    Require(value->is_number_integer() && *value >= 1 && *value <= INT32_MAX,
            "{} must be a whole number from 1 to {}, not {}", key, INT32_MAX, Shown(*value));
    return value->get<int64_t>();
  }

  // Here null means none, and only an absent key takes the usual value.
  std::optional<int64_t> Token(const char* key, std::optional<int64_t> usual) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return object_.contains(key) ? std::nullopt : usual;
    Require(value->is_number_integer(), "{} must be a whole number, not {}", key, Shown(*value));
    return value->get<int64_t>();
  }

  double Real(const char* key, double usual, double limit = 1e30) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return usual;
    Require(value->is_number() && *value >= 0 && *value < limit,
            "{} must be a number in [0, {}), not {}", key, limit, Shown(*value));
    return *value;
  }
  double Rate(const char* key, double usual) const { return Real(key, usual, 1); }

  bool Switch(const char* key, bool usual) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return usual;
    Require(value->is_boolean(), "{} must be true or false, not {}", key, Shown(*value));
    return *value;
  }

  template <typename Choice>
  const Choice& OneOf(const char* key, const std::map<std::string, Choice>& choices,
                      const char* usual) const {
    const SortedJson* value = Find(key);
    if (value == nullptr) return choices.at(usual);
    Require(value->is_string(), "{} must be a string, not {}", key, Shown(*value));
    if (choices.contains(*value)) return choices.at(*value);
    Strings names;
    for (const auto& [name, choice] : choices) names.push_back(name);
    Fail(ErrorType::kUnimplemented, "{} {} is not supported; there are {}", key, Shown(*value),
         Join(names));
  }

  // Refuses a setting that would change the arithmetic in a way that we do not follow.
  void Only(const char* key, const SortedJson& supported) const {
    const SortedJson* value = Find(key);
    if (value == nullptr || *value == supported) return;
    Fail(ErrorType::kUnimplemented, "{} is {}, and only {} is supported", key, Shown(*value),
         JsonLine(supported));
  }

 private:
  const SortedJson& object_;
};

Activation ActivationOf(const Keys& keys, const char* key, const char* usual) {
  const std::map<std::string, Activation> activations = {
      {"gelu", Activation::kGelu},
      {"gelu_python", Activation::kGelu},
      {"gelu_new", Activation::kTanhGelu},
      {"gelu_fast", Activation::kTanhGelu},
      {"gelu_pytorch_tanh", Activation::kTanhGelu},
      {"relu", Activation::kRelu},
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu}};
  return keys.OneOf(key, activations, usual);
}

struct MainSizes {
  int64_t layers;
  int64_t dimension;
  int64_t heads;
  int64_t positions;
  int64_t vocabulary;
};

MainSizes ReadSizes(const Keys& keys, const MainSizes& usual) {
  return {keys.Size("num_hidden_layers").value_or(usual.layers),
          keys.Size("hidden_size").value_or(usual.dimension),
          keys.Size("num_attention_heads").value_or(usual.heads),
          keys.Size("max_position_embeddings").value_or(usual.positions),
          keys.Size("vocab_size").value_or(usual.vocabulary)};
}

void FillSizes(const MainSizes& sizes, ModelSpec& spec) {
  spec.layers = spec.layers.value_or(sizes.layers);
  spec.dimension = spec.dimension.value_or(sizes.dimension);
  spec.heads = spec.heads.value_or(sizes.heads);
  spec.seq_len = spec.seq_len.value_or(sizes.positions);
  spec.vocab_size = spec.vocab_size.value_or(sizes.vocabulary);
}

void ReadGpt2(const Keys& keys, ModelSpec& spec) {
  keys.Only("scale_attn_weights", true);
  keys.Only("scale_attn_by_inverse_layer_idx", false);
  keys.Only("is_causal", true);
  // The common names are aliases of GPT-2's own.
  FillSizes(ReadSizes(keys, {keys.Size("n_layer").value_or(12), keys.Size("n_embd").value_or(768),
                             keys.Size("n_head").value_or(12),
                             keys.Size("n_positions").value_or(1024), 50257}),
            spec);
  Architecture& details = spec.architecture;
  details.inner_dimension = keys.Size("n_inner");
  details.activation = ActivationOf(keys, "activation_function", "gelu_new");
  details.norm_epsilon = keys.Real("layer_norm_epsilon", 1e-5);
  details.tied_head = details.tied_head.value_or(keys.Switch("tie_word_embeddings", true));
  details.embedding_dropout = keys.Rate("embd_pdrop", 0.1);
  details.attention_dropout = keys.Rate("attn_pdrop", 0.1);
  details.residual_dropout = keys.Rate("resid_pdrop", 0.1);
}

// What BERT and ALBERT have in common.
void ReadClassifier(const Keys& keys, double usual_dropout, Architecture& details) {
  keys.Only("position_embedding_type", "absolute");
  keys.Only("problem_type", "single_label_classification");
  keys.Only("is_decoder", false);
  keys.Only("is_causal", false);
  details.classes = keys.Size("num_labels").value_or(2);
  if (const SortedJson* labels = keys.Find("id2label")) {
    Require(labels->is_object() && !labels->empty(), "id2label must be an object with labels");
    details.classes = std::ssize(*labels);
  }
  if (details.classes == 1) {
    Fail(ErrorType::kUnimplemented,
         "one label (num_labels or id2label) means regression, which is not supported");
  }
  details.pad_token = keys.Token("pad_token_id", 0);
  details.norm_epsilon = keys.Real("layer_norm_eps", 1e-12);
  details.attention_dropout = keys.Rate("attention_probs_dropout_prob", usual_dropout);
  details.residual_dropout = keys.Rate("hidden_dropout_prob", usual_dropout);
  details.embedding_dropout = details.residual_dropout;
}

void ReadBert(const Keys& keys, ModelSpec& spec) {
  FillSizes(ReadSizes(keys, {12, 768, 12, 512, 30522}), spec);
  Architecture& details = spec.architecture;
  ReadClassifier(keys, 0.1, details);
  details.inner_dimension = keys.Size("intermediate_size").value_or(3072);
  details.activation = ActivationOf(keys, "hidden_act", "gelu");
  details.classifier_dropout = keys.Rate("classifier_dropout", details.residual_dropout);
}

void ReadAlbert(const Keys& keys, ModelSpec& spec) {
  keys.Only("num_hidden_groups", 1);
  keys.Only("inner_group_num", 1);
  FillSizes(ReadSizes(keys, {12, 4096, 64, 512, 30000}), spec);
  Architecture& details = spec.architecture;
  ReadClassifier(keys, 0, details);
  details.embedding_dimension = keys.Size("embedding_size").value_or(128);
  details.inner_dimension = keys.Size("intermediate_size").value_or(16384);
  details.activation = ActivationOf(keys, "hidden_act", "gelu_new");
  details.classifier_dropout = keys.Rate("classifier_dropout_prob", 0.1);
}

// transformers 5 gathers in rope_parameters what was rope_theta and rope_scaling before.
double RotaryBase(const Keys& keys) {
  keys.Only("partial_rotary_factor", 1);
  keys.Only("rope_interleaved", false);
  double base = keys.Real("rope_theta", 10'000);
  for (const char* key : {"rope_parameters", "rope_scaling"}) {
    if (keys.Find(key) == nullptr) continue;
    Within(key, [&] {
      const Keys rope(*keys.Find(key));
      rope.Only("rope_type", "default");
      rope.Only("type", "default");
      rope.Only("partial_rotary_factor", 1);
      base = rope.Real("rope_theta", base);
    });
  }
  Require(base >= 1, "rope_theta must be at least 1, not {}", base);
  return base;
}

void ReadLlama(const Keys& keys, ModelSpec& spec) {
  // Contexts of 128K tokens are published, but nobody starts training at that length.
  constexpr int64_t kLongestUsual = 2048;
  keys.Only("attention_bias", false);
  keys.Only("mlp_bias", false);
  keys.Only("is_causal", true);
  MainSizes sizes = ReadSizes(keys, {32, 4096, 32, 2048, 32000});
  sizes.positions = std::min(sizes.positions, kLongestUsual);
  FillSizes(sizes, spec);
  Architecture& details = spec.architecture;
  // Values that only restate the main sizes are dropped, so that they follow the flags.
  details.key_value_heads = keys.Size("num_key_value_heads");
  if (details.key_value_heads == sizes.heads) details.key_value_heads.reset();
  details.head_dimension = keys.Size("head_dim");
  if (details.head_dimension.value_or(0) * sizes.heads == sizes.dimension) {
    details.head_dimension.reset();
  }
  details.inner_dimension = keys.Size("intermediate_size").value_or(11008);
  details.activation = ActivationOf(keys, "hidden_act", "silu");
  details.norm_epsilon = keys.Real("rms_norm_eps", 1e-6);
  details.tied_head = details.tied_head.value_or(keys.Switch("tie_word_embeddings", false));
  details.pad_token = keys.Token("pad_token_id", std::nullopt);
  details.rotary_base = RotaryBase(keys);
  details.attention_dropout = keys.Rate("attention_dropout", 0);
}

void ReadConfig(std::string_view text, ModelSpec& spec) {
  SortedJson json;
  try {
    json = ParseJson<SortedJson>(text, kMaxSettingsBytes);
  } catch (const SortedJson::exception& error) {
    Fail(ErrorType::kInvalidArgument, "not a Hugging Face config.json: {}", error.what());
  }
  const Keys keys(json);
  Require(keys.Find("model_type") != nullptr, "not a Hugging Face config.json: no model_type");
  const std::map<std::string, void (*)(const Keys&, ModelSpec&)> readers = {
      {"albert", ReadAlbert}, {"bert", ReadBert}, {"gpt2", ReadGpt2}, {"llama", ReadLlama}};
  keys.OneOf("model_type", readers, "")(keys, spec);
  spec.name = json["model_type"];
  keys.Only("add_cross_attention", false);
  keys.Only("pruned_heads", SortedJson::object());
  keys.Only("quantization_config", nullptr);
  // It names code of the publisher's own to run in place of transformers'.
  keys.Only("auto_map", nullptr);
  spec.architecture.deviation = keys.Real("initializer_range", 0.02);
}

}  // namespace

fs::path ConfigFile(const fs::path& path) {
  if (!fs::exists(path)) {
    Fail(ErrorType::kNotFound,
         "there is no file or folder {}; a model on the Hugging Face Hub must be downloaded first",
         path.string());
  }
  Require(path.extension() != ".safetensors", "{} holds only weights; give its folder",
          path.string());
  const bool is_paddles = path.filename() == "__model__" || path.extension() == ".pdmodel" ||
                          path.extension() == ".desc";
  if (is_paddles || (fs::is_directory(path) && !fs::exists(path / "config.json"))) {
    Fail(ErrorType::kNotFound,
         "there is no config.json or saved trial in {}; `shakedown pack --main` makes a saved "
         "trial of a Paddle program",
         path.string());
  }
  return fs::is_directory(path) ? path / "config.json" : path;
}

ModelSpec WithConfig(ModelSpec spec) {
  if (!IsModelPath(spec.name)) return spec;
  const fs::path file = ConfigFile(spec.name);
  const Mapping text = Mapping::OfFile(file);
  Within(file.string(), [&] { ReadConfig(text.text(), spec); });
  return spec;
}

}  // namespace shakedown
