#include "tuner/import/hugging_face/config_keys.h"

#include <algorithm>

#include "base/error.h"
#include "base/json.h"

namespace shakedown {

std::string Shown(const SortedJson& value) {
  return value.is_structured() ? fmt::format("an {}", value.type_name()) : JsonLine(value);
}

Keys::Keys(const SortedJson& object) : object_(object) {
  Require(object.is_object(), "expected a JSON object, not {}", Shown(object));
}

bool Keys::Names(const char* key) const { return object_.contains(key); }

const SortedJson* Keys::Find(const char* key) const {
  const auto found = object_.find(key);
  return found == object_.end() || found->is_null() ? nullptr : &*found;
}

const SortedJson& Keys::List(const char* key) const {
  static const SortedJson none = SortedJson::array();
  const SortedJson* value = Find(key);
  if (value == nullptr) return none;
  Require(value->is_array(), "{} must be a list, not {}", key, Shown(*value));
  return *value;
}

std::optional<int64_t> Keys::Size(const char* key) const {
  const SortedJson* value = Find(key);
  if (value == nullptr) return std::nullopt;
  Require(value->is_number_integer() && *value >= 1 && *value <= INT32_MAX,
          "{} must be a whole number from 1 to {}, not {}", key, INT32_MAX, Shown(*value));
  return value->get<int64_t>();
}

std::optional<int64_t> Keys::Token(const char* key, std::optional<int64_t> usual) const {
  const SortedJson* value = Find(key);
  if (value == nullptr) return object_.contains(key) ? std::nullopt : usual;
  Require(value->is_number_integer(), "{} must be a whole number, not {}", key, Shown(*value));
  return value->get<int64_t>();
}

double Keys::Real(const char* key, double usual, double limit) const {
  const SortedJson* value = Find(key);
  if (value == nullptr) return usual;
  Require(value->is_number() && *value >= 0 && *value < limit,
          "{} must be a number in [0, {}), not {}", key, limit, Shown(*value));
  return *value;
}

bool Keys::Switch(const char* key, bool usual) const {
  const SortedJson* value = Find(key);
  if (value == nullptr) return usual;
  Require(value->is_boolean(), "{} must be true or false, not {}", key, Shown(*value));
  return *value;
}

void Keys::Only(const char* key, const SortedJson& supported) const {
  const SortedJson* value = Find(key);
  if (value == nullptr || *value == supported) return;
  Fail(ErrorType::kUnimplemented, "{} is {}, and only {} is supported", key, Shown(*value),
       JsonLine(supported));
}

std::string Keys::NameAmong(const char* key, const Strings& names, const char* usual) const {
  const SortedJson* value = Find(key);
  if (value == nullptr) return usual;
  Require(value->is_string(), "{} must be a string, not {}", key, Shown(*value));
  if (std::ranges::count(names, value->get<std::string>()) > 0) return *value;
  Fail(ErrorType::kUnimplemented, "{} {} is not supported; there are {}", key, Shown(*value),
       Join(names));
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
