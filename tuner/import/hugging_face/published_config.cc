#include "base/json.h"
#include "tuner/import/hugging_face/checkpoint.h"
#include "tuner/import/hugging_face/config.h"

namespace shakedown {
namespace {

// `sized` is `spec` with its configuration applied.
void DescribeSizes(const ModelSpec& spec, const ModelSpec& sized, Json& config) {
  const auto set = [&](const char* key, const char* gpt2_key, std::optional<int64_t> size) {
    if (size) config[sized.name == "gpt2" && !config.contains(key) ? gpt2_key : key] = *size;
  };
  set("num_hidden_layers", "n_layer", spec.layers);
  set("hidden_size", "n_embd", spec.dimension);
  set("num_attention_heads", "n_head", spec.heads);
  set("vocab_size", "vocab_size", spec.vocab_size);
  if (IsDecoderType(sized.name) && (spec.heads || spec.dimension)) {
    const int64_t heads = sized.heads.value_or(1);
    const Architecture& details = sized.architecture;
    config["num_key_value_heads"] = details.key_value_heads.value_or(heads);
    config["head_dim"] = details.head_dimension.value_or(sized.dimension.value_or(0) / heads);
  }
  if (spec.layers && config.value("layer_types", Json()).is_array() &&
      !config["layer_types"].empty()) {
    const Json pattern = std::exchange(config["layer_types"], Json::array());
    for (int64_t layer = 0; layer < *spec.layers; ++layer)
      config["layer_types"].push_back(pattern[layer % pattern.size()]);
  }
  // PyTorch refuses an embedding whose padding row lies past its end.
  if (spec.vocab_size && config.value("pad_token_id", Json()) >= *spec.vocab_size)
    config["pad_token_id"] = nullptr;
  // With no checkpoint to fill them from, tables have only the rows that were trained.
  if (!HasReadableWeights(spec) && !IsDecoderType(sized.name)) {
    set("max_position_embeddings", "n_positions", sized.seq_len);
    if (sized.name != "gpt2" && std::ranges::count(spec.fed_inputs, "token_type_ids") == 0)
      config["type_vocab_size"] = 1;
  }
}

void DescribeHead(const ModelSpec& spec, const ModelSpec& sized, Json& config) {
  const std::map<std::string, std::string> classes = {{"albert", "AlbertForSequenceClassification"},
                                                      {"bert", "BertForSequenceClassification"},
                                                      {"gpt2", "GPT2LMHeadModel"},
                                                      {"llama", "LlamaForCausalLM"},
                                                      {"mistral", "MistralForCausalLM"},
                                                      {"qwen2", "Qwen2ForCausalLM"},
                                                      {"qwen3", "Qwen3ForCausalLM"},
                                                      {"gemma2", "Gemma2ForCausalLM"},
                                                      {"gemma3_text", "Gemma3ForCausalLM"},
                                                      {"phi3", "Phi3ForCausalLM"},
                                                      {"mixtral", "MixtralForCausalLM"},
                                                      {"qwen3_moe", "Qwen3MoeForCausalLM"}};
  const bool masks = sized.architecture.masked_lm.value_or(false);
  config["architectures"] = Json::array({masks ? "BertForMaskedLM" : classes.at(sized.name)});
  // The code that it names is not saved with the weights.
  config.erase("auto_map");
  if (spec.architecture.tied_head) config["tie_word_embeddings"] = *spec.architecture.tied_head;
  // It may disagree with id2label, by which the classifier was sized.
  const bool classifies = sized.name == "bert" || sized.name == "albert";
  if (classifies && config.contains("num_labels"))
    config["num_labels"] = sized.architecture.classes;
}

}  // namespace

std::string PublishedConfig(const ModelSpec& spec) {
  const ModelSpec sized = WithConfig(spec);
  const std::string text = ReadFile(ConfigFile(spec.name));
  const Json given = Json::parse(text);
  Json config = given;
  DescribeSizes(spec, sized, config);
  DescribeHead(spec, sized, config);
  // transformers converts the weights to this type as it loads them. The second is its older name.
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = "float32";
  }
  // transformers does not accept a byte order mark.
  return config == given && text.starts_with('{') ? text : JsonText(config);
}

}  // namespace shakedown
