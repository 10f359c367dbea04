// The keys, and the values that absent ones stand for, are those of transformers' configuration
// classes and of its modeling_rope_utils.py.
#include <algorithm>
#include <cmath>

#include "base/json.h"
#include "tuner/import/hugging_face/config_keys.h"

namespace shakedown {
namespace {

struct FamilyDefaults {
  MainSizes sizes;
  int64_t inner_dimension;
  // 0 where it follows from the main sizes.
  int64_t key_value_heads;
  int64_t head_dimension;
  double norm_epsilon;
  double rotary_base;
  int64_t window;
};

const FamilyDefaults& DefaultsOf(const std::string& type) {
  static const std::map<std::string, FamilyDefaults> all = {
      {"llama", {{32, 4096, 32, 2048, 32000}, 11008, 0, 0, 1e-6, 1e4, 0}},
      {"mistral", {{32, 4096, 32, 131072, 32000}, 14336, 8, 0, 1e-6, 1e4, 4096}},
      {"qwen2", {{32, 4096, 32, 32768, 151936}, 22016, 32, 0, 1e-6, 1e4, 4096}},
      {"qwen3", {{32, 4096, 32, 32768, 151936}, 22016, 32, 128, 1e-6, 1e4, 4096}},
      {"gemma2", {{26, 2304, 8, 8192, 256000}, 9216, 4, 256, 1e-6, 1e4, 4096}},
      {"gemma3_text", {{26, 2304, 8, 131072, 262208}, 9216, 4, 256, 1e-6, 1e6, 4096}},
      {"phi3", {{32, 3072, 32, 4096, 32064}, 8192, 0, 0, 1e-5, 1e4, 0}},
      {"mixtral", {{32, 4096, 32, 131072, 32000}, 14336, 8, 0, 1e-5, 1e6, 0}},
      {"qwen3_moe", {{24, 2048, 32, 32768, 151936}, 6144, 4, 0, 1e-6, 1e4, 4096}}};
  return all.at(type);
}

std::vector<double> PositiveNumbers(const Keys& keys, const char* key) {
  const SortedJson& list = keys.List(key);
  Require(!list.empty() &&
              std::ranges::all_of(
                  list, [](const SortedJson& number) { return number.is_number() && number > 0; }),
          "{} must be a list of positive numbers", key);
  return list.get<std::vector<double>>();
}

double YarnAttentionFactor(const Keys& rope, double factor) {
  const auto magnitude = [&](double by) {
    return factor <= 1 ? 1 : 0.1 * by * std::log(factor) + 1;
  };
  const double own = rope.Real("mscale", 0);
  const double all = rope.Real("mscale_all_dim", 0);
  return own > 0 && all > 0 ? magnitude(own) / magnitude(all) : magnitude(1);
}

class DecoderReader {
 public:
  DecoderReader(const Keys& keys, const std::string& type, ModelSpec& spec)
      : keys_(keys),
        type_(type),
        usual_(DefaultsOf(type)),
        sizes_(ReadSizes(keys, usual_.sizes)),
        spec_(spec),
        details_(spec.architecture),
        variant_(details_.decoder) {}

  void Run() {
    keys_.Only("is_causal", true);
    keys_.Only("use_bidirectional_attention", false);
    variant_.is_gemma = type_.starts_with("gemma");
    ReadMainSizes();
    details_.activation = variant_.is_gemma
                              ? ActivationOf(keys_, "hidden_activation", "gelu_pytorch_tanh")
                              : ActivationOf(keys_, "hidden_act", "silu");
    details_.norm_epsilon = keys_.Real("rms_norm_eps", usual_.norm_epsilon);
    details_.tied_head =
        details_.tied_head.value_or(keys_.Switch("tie_word_embeddings", variant_.is_gemma));
    details_.pad_token =
        keys_.Token("pad_token_id", variant_.is_gemma ? std::optional<int64_t>(0)
                                    : type_ == "phi3" ? std::optional<int64_t>(32000)
                                                      : std::nullopt);
    details_.attention_dropout = keys_.Rate("attention_dropout", 0);
    // transformers' Phi-3 takes embd_pdrop too, and never applies it.
    if (type_ == "phi3") details_.residual_dropout = keys_.Rate("resid_pdrop", 0);
    ReadAttention();
    ReadWindow();
    ReadRope();
    if (IsAnyOf({"mixtral", "qwen3_moe"})) ReadExperts();
  }

 private:
  bool IsAnyOf(std::initializer_list<std::string_view> types) const {
    return std::ranges::count(types, type_) > 0;
  }

  // A key that the type does not use is refused if it says that the model is different.
  bool SwitchOf(std::initializer_list<std::string_view> types, const char* key) const {
    if (!IsAnyOf(types)) keys_.Only(key, false);
    return keys_.Switch(key, false);
  }

  // Here null means none, and only an absent key takes the usual value.
  std::optional<int64_t> SizeOrNone(const char* key, int64_t usual) const {
    return keys_.Names(key) || usual == 0 ? keys_.Size(key) : usual;
  }

  void ReadMainSizes() {
    // Contexts of 128K tokens are published, but nobody starts training at that length.
    constexpr int64_t kLongestUsual = 2048;
    MainSizes sizes = sizes_;
    sizes.positions = std::min(sizes.positions, kLongestUsual);
    FillSizes(sizes, spec_);
    // Values that only restate the main sizes are dropped, so that they follow the flags.
    details_.key_value_heads = SizeOrNone("num_key_value_heads", usual_.key_value_heads);
    if (details_.key_value_heads == sizes.heads) details_.key_value_heads.reset();
    details_.head_dimension = SizeOrNone("head_dim", usual_.head_dimension);
    if (details_.head_dimension.value_or(0) * sizes.heads == sizes.dimension)
      details_.head_dimension.reset();
    details_.inner_dimension = keys_.Size("intermediate_size").value_or(usual_.inner_dimension);
  }

  void ReadAttention() {
    if (type_ == "qwen2") {
      keys_.Only("attention_bias", true);
      variant_.qkv_bias = true;
    } else {
      variant_.qkv_bias = variant_.output_bias =
          SwitchOf({"llama", "qwen3", "gemma2", "gemma3_text", "qwen3_moe"}, "attention_bias");
    }
    variant_.mlp_bias = SwitchOf({"llama"}, "mlp_bias");
    variant_.normalizes_queries_and_keys = IsAnyOf({"qwen3", "qwen3_moe", "gemma3_text"});
    if (type_ != "gemma2") keys_.Only("attn_logit_softcapping", nullptr);
    if (!variant_.is_gemma) {
      keys_.Only("final_logit_softcapping", nullptr);
      return keys_.Only("query_pre_attn_scalar", nullptr);
    }
    const auto cap = [&](const char* key, double of_gemma2) {
      return keys_.Real(key, keys_.Names(key) || type_ != "gemma2" ? 0 : of_gemma2);
    };
    variant_.attention_softcap = cap("attn_logit_softcapping", 50);
    variant_.logit_softcap = cap("final_logit_softcapping", 30);
    const double scalar = keys_.Real("query_pre_attn_scalar", 256);
    Require(scalar > 0, "query_pre_attn_scalar must be positive");
    variant_.attention_scale = 1 / std::sqrt(scalar);
  }

  void ReadWindow() {
    constexpr int64_t kLongestPattern = 10'000;
    if (type_ == "llama") keys_.Only("sliding_window", nullptr);
    if (!type_.starts_with("qwen") || keys_.Switch("use_sliding_window", false))
      variant_.window = SizeOrNone("sliding_window", usual_.window).value_or(0);
    std::vector<bool> slides;
    for (const SortedJson& layer : keys_.List("layer_types")) {
      if (layer != "sliding_attention" && layer != "full_attention")
        Fail(ErrorType::kUnimplemented, "layer_types has {}, which is not supported", Shown(layer));
      slides.push_back(layer == "sliding_attention");
    }
    if (!IsAnyOf({"qwen2", "qwen3", "gemma2", "gemma3_text"})) {
      if (std::ranges::count(slides, variant_.window == 0) == 0) return;
      Fail(ErrorType::kUnimplemented, "layer_types differs from {}'s, whose layers are all alike",
           type_);
    }
    if (slides.empty() && variant_.is_gemma) {
      const int64_t period =
          type_ == "gemma2" ? 2 : keys_.Size("sliding_window_pattern").value_or(6);
      slides.assign(std::min(period, kLongestPattern), true);
      slides.back() = false;
    } else if (slides.empty()) {
      const int64_t first = keys_.Token("max_window_layers", 28).value_or(0);
      for (int64_t i = 0; i < std::min(spec_.layers.value_or(1), kLongestPattern); ++i)
        slides.push_back(i >= first);
    }
    variant_.slides = slides;
  }

  RopeScaling ScalingOf(const Keys& rope) const {
    // Early Phi-3 configurations had two other names for LongRoPE.
    const bool is_phi3 = type_ == "phi3";
    std::map<std::string, std::string> types = {{"yarn", is_phi3 ? "longrope" : "yarn"}};
    for (const char* type : {"default", "linear", "dynamic", "llama3", "longrope"})
      types[type] = type;
    if (is_phi3) types["su"] = "longrope";
    RopeScaling scaling{
        rope.OneOf(rope.Names("rope_type") ? "rope_type" : "type", types, "default")};
    if (scaling.type == "default") return scaling;

    constexpr const char* kOriginal = "original_max_position_embeddings";
    const int64_t in_rope = is_phi3 ? 4096 : rope.Size(kOriginal).value_or(sizes_.positions);
    scaling.original_length =
        scaling.type == "dynamic" ? sizes_.positions : keys_.Size(kOriginal).value_or(in_rope);
    const auto original = static_cast<double>(scaling.original_length);
    const bool has_implied_factor = scaling.type == "yarn" || scaling.type == "longrope";
    scaling.factor = rope.Real(
        "factor", has_implied_factor ? static_cast<double>(sizes_.positions) / original : 0);
    Require(scaling.factor > 0, "{} scaling needs a positive factor", scaling.type);
    if (scaling.type == "llama3") {
      scaling.low_freq_factor = rope.Real("low_freq_factor", 0);
      scaling.high_freq_factor = rope.Real("high_freq_factor", 0);
      Require(scaling.low_freq_factor > 0 && scaling.high_freq_factor >= scaling.low_freq_factor,
              "llama3 scaling needs 0 < low_freq_factor <= high_freq_factor");
    } else if (scaling.type == "yarn") {
      if (const double beta = rope.Real("beta_fast", 0); beta > 0) scaling.beta_fast = beta;
      if (const double beta = rope.Real("beta_slow", 0); beta > 0) scaling.beta_slow = beta;
      scaling.truncate = rope.Switch("truncate", true);
      scaling.attention_factor =
          rope.Real("attention_factor", YarnAttentionFactor(rope, scaling.factor));
    } else if (scaling.type == "longrope") {
      scaling.short_factor = PositiveNumbers(rope, "short_factor");
      scaling.long_factor = PositiveNumbers(rope, "long_factor");
      scaling.attention_factor =
          rope.Real("attention_factor",
                    std::sqrt(1 + std::log(std::max(scaling.factor, 1.0)) / std::log(original)));
    }
    return scaling;
  }

  void ReadRotaryShare(const Keys& keys) {
    if (type_ != "phi3") keys.Only("partial_rotary_factor", 1);
    variant_.rotary_share = keys.Real("partial_rotary_factor", variant_.rotary_share);
    Require(variant_.rotary_share <= 1, "partial_rotary_factor must be at most 1");
  }

  void ReadRopeUnder(const Keys& parent, const char* key, double& base, RopeScaling& scaling) {
    if (parent.Find(key) == nullptr) return;
    Within(key, [&] {
      const Keys rope(*parent.Find(key));
      if (type_ == "gemma3_text" && &parent == &keys_ &&
          key == std::string_view("rope_parameters")) {
        ReadRopeUnder(rope, "full_attention", base, scaling);
        return ReadRopeUnder(rope, "sliding_attention", variant_.sliding_rotary_base,
                             variant_.sliding_rope);
      }
      rope.Only("full_attention", nullptr);
      ReadRotaryShare(rope);
      base = rope.Real("rope_theta", base);
      scaling = ScalingOf(rope);
    });
  }

  // transformers 5 gathers in rope_parameters what was rope_theta and rope_scaling before.
  void ReadRope() {
    keys_.Only("rope_interleaved", false);
    ReadRotaryShare(keys_);
    details_.rotary_base = keys_.Real("rope_theta", usual_.rotary_base);
    const bool has_two = type_ == "gemma3_text";
    if (has_two) variant_.sliding_rotary_base = keys_.Real("rope_local_base_freq", 1e4);
    for (const char* key : {"rope_parameters", "rope_scaling"})
      ReadRopeUnder(keys_, key, details_.rotary_base, variant_.rope);
    Require(details_.rotary_base >= 1 && (!has_two || variant_.sliding_rotary_base >= 1),
            "rope_theta must be at least 1");
  }

  void ReadExperts() {
    ExpertLayers& layers = variant_.experts;
    const bool is_mixtral = type_ == "mixtral";
    keys_.Only("router_jitter_noise", 0);
    keys_.Only("shared_expert_intermediate_size", 0);
    layers.experts = keys_.Size("num_local_experts")
                         .value_or(keys_.Size("num_experts").value_or(is_mixtral ? 8 : 128));
    layers.chosen = keys_.Size("num_experts_per_tok").value_or(is_mixtral ? 2 : 8);
    Require(layers.chosen <= layers.experts, "num_experts_per_tok is {}, but there are {} experts",
            layers.chosen, layers.experts);
    if (keys_.Switch("output_router_logits", false))
      layers.balancing_coefficient = keys_.Real("router_aux_loss_coef", 0.001);
    if (is_mixtral) {
      keys_.Only("norm_topk_prob", true);
      layers.inner_dimension = details_.inner_dimension.value_or(0);
      return;
    }
    layers.inner_dimension = keys_.Size("moe_intermediate_size").value_or(768);
    layers.renormalizes = keys_.Switch("norm_topk_prob", false);
    layers.sparse_step = keys_.Size("decoder_sparse_step").value_or(1);
    for (const SortedJson& layer : keys_.List("mlp_only_layers")) {
      Require(layer.is_number_integer(), "mlp_only_layers must list whole numbers");
      layers.dense_layers.push_back(layer);
    }
  }

  const Keys& keys_;
  const std::string& type_;
  const FamilyDefaults& usual_;
  MainSizes sizes_;
  ModelSpec& spec_;
  Architecture& details_;
  DecoderVariant& variant_;
};

}  // namespace

void ReadDecoder(const Keys& keys, const std::string& type, ModelSpec& spec) {
  DecoderReader(keys, type, spec).Run();
}

}  // namespace shakedown
