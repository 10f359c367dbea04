#include "tuner/import/hugging_face/config_keys.h"

namespace shakedown {

std::string Shown(const SortedJson& value) {
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : JsonLine(value);
}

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

}  // namespace shakedown
