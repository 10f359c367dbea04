// Llama, and the families that differ from it by a DecoderVariant. Parameters are named as
// transformers names Llama's.
#include <cmath>

#include "tuner/models/catalog.h"
#include "tuner/models/experts.h"
#include "tuner/models/rope.h"

namespace shakedown {
namespace {

// Published models expand by 2.7 to 3.5. With an integer factor, any tp that divides the hidden
// width divides the feed-forward width too.
constexpr TransformerDefaults kLlamaDefaults = {.length = 1024,
                                                .vocabulary = 32000,
                                                .expansion = 3,
                                                .activation = Activation::kSilu,
                                                .norm_epsilon = 1e-6};

class Decoder {
 public:
  Decoder(ModelBuilder& model, const ModelSpec& spec)
      : model_(model),
        main_(model.main()),
        spec_(spec),
        variant_(spec.architecture.decoder),
        sizes_(spec, kLlamaDefaults),
        ids_(TokenInput(model, sizes_, "input_ids", 0)),
        labels_(TokenInput(model, sizes_, "labels", 1)),
        visibility_(VisibilityOf(model, sizes_, spec, ids_)),
        rope_(RopeOf(spec.architecture.rotary_base, variant_.rope)),
        sliding_rope_(variant_.sliding_rotary_base == 0
                          ? rope_
                          : RopeOf(variant_.sliding_rotary_base, variant_.sliding_rope)),
        experts_(model, sizes_, variant_.experts) {}

  ForwardPass Build() {
    const ValueId words = model_.NormalParameter(
        "embed_tokens.weight", {sizes_.vocabulary, sizes_.width}, sizes_.deviation);
    ValueId x = EmbedTokens(model_, sizes_, words, ids_);
    if (variant_.is_gemma) x = model_.Scale(x, std::sqrt(sizes_.width));
    for (int64_t layer = 0; layer < sizes_.layers; ++layer) x = Layer(layer, x);
    const ValueId tied = spec_.architecture.tied_head.value_or(false) ? words : kNoValue;
    const ValueId loss =
        NextTokenLoss(model_, sizes_, RmsNorm("norm", x), tied, labels_, variant_.logit_softcap);
    std::string description = sizes_.Describe();
    if (const ExpertLayers& layers = variant_.experts; layers.experts > 0)
      description += fmt::format(", {} of {} experts", layers.chosen, layers.experts);
    return {experts_.WithBalancingLoss(loss), description};
  }

 private:
  Rope RopeOf(double base, const RopeScaling& scaling) const {
    const auto turned = static_cast<double>(sizes_.head_width) * variant_.rotary_share;
    return {main_, sizes_.length, static_cast<int64_t>(turned), base, scaling};
  }

  ValueId Layer(int64_t layer, ValueId x) {
    const std::string name = fmt::format("layers.{}", layer);
    const InModule scope(model_, name);
    const auto add_branch = [&](ValueId branch, const char* gemma_norm) {
      if (variant_.is_gemma) branch = RmsNorm(name + gemma_norm, branch);
      x = model_.Add(x, model_.Dropout(branch, sizes_.residual_dropout));
    };
    const bool slides = variant_.slides[layer % variant_.slides.size()];
    add_branch(Attention(name + ".self_attn", RmsNorm(name + ".input_layernorm", x), slides),
               ".post_attention_layernorm");
    const ValueId normed = RmsNorm(
        name + (variant_.is_gemma ? ".pre_feedforward_layernorm" : ".post_attention_layernorm"), x);
    add_branch(experts_.IsIn(layer) ? experts_.Apply(name + ".mlp", normed)
                                    : GatedFeedForward(name + ".mlp", normed),
               ".post_feedforward_layernorm");
    return main_.Name(x, name + ".out");
  }

  ValueId RmsNorm(const std::string& name, ValueId x) {
    const InModule scope(model_, name);
    ValueId scale = model_.FilledParameter(name + ".weight", {main_.TypeOf(x).shape.back()},
                                           variant_.is_gemma ? 0 : 1);
    if (variant_.is_gemma) scale = main_.Emit("scale", {{"X", scale}}, {{"bias", 1}});
    const Attributes epsilon = {{"epsilon", static_cast<float>(sizes_.norm_epsilon)}};
    return main_.Name(main_.Emit("rms_norm", {{"X", x}, {"Scale", scale}}, epsilon), name + ".out");
  }

  ValueId Linear(const std::string& name, ValueId x, int64_t outputs, bool has_bias) {
    return has_bias ? model_.Linear(name, x, outputs, sizes_.deviation)
                    : model_.Project(name, x, outputs, sizes_.deviation);
  }

  ValueId Attention(const std::string& name, ValueId x, bool slides) {
    const InModule scope(model_, name);
    const auto project = [&](const char* part, int64_t heads) {
      return SplitHeads(model_, sizes_,
                        Linear(name + part, x, heads * sizes_.head_width, variant_.qkv_bias));
    };
    const auto turned = [&](const char* norm, ValueId heads) {
      if (variant_.normalizes_queries_and_keys) heads = RmsNorm(name + norm, heads);
      return (slides ? sliding_rope_ : rope_).Apply(heads);
    };
    const ValueId queries = turned(".q_norm", project(".q_proj", sizes_.heads));
    const ValueId keys = turned(".k_norm", project(".k_proj", sizes_.key_value_heads));
    const ValueId values = project(".v_proj", sizes_.key_value_heads);
    const ValueId heads =
        Attend(model_, sizes_, queries, keys, values, visibility_,
               {{"causal", true},
                {"window", slides && variant_.window < sizes_.length ? variant_.window : 0},
                {"scale", variant_.attention_scale},
                {"softcap", variant_.attention_softcap}});
    return Linear(name + ".o_proj", heads, sizes_.width, variant_.output_bias);
  }

  ValueId GatedFeedForward(const std::string& name, ValueId x) {
    const InModule scope(model_, name);
    const auto project = [&](const char* part) {
      return Linear(name + part, x, sizes_.inner_width, variant_.mlp_bias);
    };
    const ValueId gate = project(".gate_proj");
    const ValueId gated = ActivateAsGate(model_, sizes_.activation, gate, project(".up_proj"));
    return Linear(name + ".down_proj", gated, sizes_.width, variant_.mlp_bias);
  }

  ModelBuilder& model_;
  Builder& main_;
  const ModelSpec& spec_;
  const DecoderVariant& variant_;
  TransformerSizes sizes_;
  ValueId ids_;
  ValueId labels_;
  Visibility visibility_;
  Rope rope_;
  Rope sliding_rope_;
  MixtureOfExperts experts_;
};

}  // namespace

ForwardPass BuildDecoder(ModelBuilder& model, const ModelSpec& spec) {
  return Decoder(model, spec).Build();
}

}  // namespace shakedown
