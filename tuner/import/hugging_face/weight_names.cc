#include "tuner/import/hugging_face/weight_names.h"

#include <algorithm>

namespace shakedown {
namespace {

// Mixtral's checkpoints have the second of each pair.
constexpr std::array<std::pair<std::string_view, std::string_view>, 4> kMixtralNames = {
    {{".mlp.", ".block_sparse_moe."},
     {".gate_proj.", ".w1."},
     {".down_proj.", ".w2."},
     {".up_proj.", ".w3."}}};

bool Replace(std::string& text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  if (at != std::string::npos) text.replace(at, from.size(), to);
  return at != std::string::npos;
}

// GPT-2's Conv1D layers are [inputs, outputs] already, and one holds queries, keys and values.
Origin Gpt2Origin(std::string name, int64_t columns) {
  if (name == "wte" || name == "wpe") return {name + ".weight", false, name == "wpe"};
  for (const int part : {0, 1, 2}) {
    if (Replace(name, fmt::format(".attn.{}.", "qkv"[part]), ".attn.c_attn."))
      return {.name = name, .all_columns = 3 * columns, .first_column = part * columns};
  }
  Replace(name, ".proj.", ".c_proj.");
  Replace(name, ".fc.", ".c_fc.");
  return {name, name == "lm_head.weight"};
}

// Phi-3 has one layer for queries, keys and values, and one for gate and up.
void JoinAsPhi3(const ModelSpec& spec, int64_t columns, Origin& origin) {
  const int64_t heads = spec.heads.value_or(1);
  const int64_t width =
      spec.architecture.head_dimension.value_or(spec.dimension.value_or(0) / heads);
  const int64_t queries = heads * width;
  const int64_t keys = spec.architecture.key_value_heads.value_or(heads) * width;
  const auto join = [&](const char* part, const char* whole, int64_t first, int64_t all) {
    if (!Replace(origin.name, part, whole)) return;
    origin.first_column = first;
    origin.all_columns = all;
  };
  join(".q_proj.", ".qkv_proj.", 0, queries + 2 * keys);
  join(".k_proj.", ".qkv_proj.", queries, queries + 2 * keys);
  join(".v_proj.", ".qkv_proj.", queries + keys, queries + 2 * keys);
  join(".gate_proj.", ".gate_up_proj.", 0, 2 * columns);
  join(".up_proj.", ".gate_up_proj.", columns, 2 * columns);
}

// transformers 5 can also save each layer's experts as two stacks.
void Unstack(const std::string& prefix, const StoredTensor& stack, const Strings& parts,
             StoredTensors& tensors) {
  constexpr int64_t kMostExperts = 1 << 16;
  const auto count = std::ssize(parts);
  Require(stack.shape.size() == 3 && stack.shape[0] <= kMostExperts && stack.shape[1] % count == 0,
          "{} does not stack experts: its shape is {}", prefix, ToString(stack.shape));
  for (int64_t i = 0; i < stack.shape[0] * count; ++i) {
    const size_t bytes = stack.bytes.size() / (stack.shape[0] * count);
    tensors[fmt::format("{}.{}.{}.weight", prefix, i / count, parts[i % count])] = {
        stack.file,
        stack.dtype,
        {stack.shape[1] / count, stack.shape[2]},
        stack.bytes.substr(i * bytes, bytes)};
  }
}

}  // namespace

Shape Origin::StoredShape(Shape own) const {
  if (all_columns > 0) own.back() = all_columns;
  if (transposed) std::ranges::reverse(own);
  return own;
}

Origin Origin::OfExpert(int64_t expert) const {
  Origin origin = *this;
  Replace(origin.name, ".experts.", fmt::format(".experts.{}.", expert));
  return origin;
}

Origin OriginOf(const ModelSpec& spec, const std::string& name, const Shape& shape) {
  if (spec.name == "gpt2") return Gpt2Origin(name, shape.back());
  const bool table = name.starts_with("embeddings.") || name.starts_with("embed_tokens.");
  Origin origin{
      name, shape.size() == 2 && !table,
      name.starts_with("embeddings.position_") || name.starts_with("embeddings.token_type_")};
  if (spec.name == "phi3") JoinAsPhi3(spec, shape.back(), origin);
  return origin;
}

// TensorFlow called a norm's weight and bias gamma and beta.
StoredTensors ByPlainName(const StoredTensors& stored) {
  StoredTensors tensors;
  for (const auto& [given, tensor] : stored) {
    std::string name = given;
    for (const std::string_view prefix : {"transformer.", "bert.", "albert.", "model."}) {
      if (name.starts_with(prefix)) name.erase(0, prefix.size());
    }
    Replace(name, "LayerNorm.gamma", "LayerNorm.weight");
    Replace(name, "LayerNorm.beta", "LayerNorm.bias");
    for (const auto& [plain, mixtral] : kMixtralNames) Replace(name, mixtral, plain);
    const std::string module = name.substr(0, name.rfind('.'));
    if (name.ends_with(".experts.gate_up_proj"))
      Unstack(module, tensor, {"gate_proj", "up_proj"}, tensors);
    if (name.ends_with(".experts.down_proj")) Unstack(module, tensor, {"down_proj"}, tensors);
    Require(tensors.emplace(name, tensor).second, "{} is there under two names", name);
  }
  return tensors;
}

std::string PublishedName(const std::string& type, std::string plain) {
  if (plain.starts_with("lm_head.") || plain.starts_with("classifier.") ||
      plain.starts_with("cls."))
    return plain;
  for (const auto& [usual, mixtral] : kMixtralNames) {
    if (type == "mixtral") Replace(plain, usual, mixtral);
  }
  return (type == "gpt2" ? "transformer" : IsDecoderType(type) ? "model" : type) + "." + plain;
}

}  // namespace shakedown
