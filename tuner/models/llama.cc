#include <cmath>

#include "ops/constant/constant.h"
#include "tuner/models/catalog.h"
#include "tuner/models/transformer.h"

// Parameters are named as transformers names them.

namespace shakedown {
namespace {

// Published models expand by 2.7 to 3.5. With an integer factor, any tp that divides the hidden
// width divides the feed-forward width too.
constexpr TransformerDefaults kLlamaDefaults = {.length = 1024,
                                                .vocabulary = 32000,
                                                .expansion = 3,
                                                .activation = Activation::kSilu,
                                                .norm_epsilon = 1e-6};

// Rotary positions. Element i of a head pairs with element i + head width / 2.
class Rope {
 public:
  Rope(Builder& main, const TransformerSizes& sizes, double base) : main_(main) {
    // Every rank's context holds the tables.
    constexpr int64_t kMaxTable = 1 << 25;
    Require(sizes.head_width % 2 == 0, "rotary positions need heads of an even width, not {}",
            sizes.head_width);
    const Shape shape = {sizes.length, sizes.head_width / 2};
    Require(2 * Elements(shape) <= kMaxTable,
            "--seq_len times the head width is past the limit of {}", kMaxTable);
    const int64_t half = sizes.head_width / 2;
    HostTensor cosines({DType::kFloat32, shape});
    HostTensor sines(cosines.type);
    // In fp32, so that far positions round as they do in transformers.
    std::vector<float> frequencies(half);
    for (int64_t i = 0; i < half; ++i)
      frequencies[i] =
          1 / std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(half));
    for (int64_t position = 0; position < sizes.length; ++position) {
      for (int64_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(position) * frequencies[i];
        cosines.As<float>()[position * half + i] = std::cos(angle);
        sines.As<float>()[position * half + i] = std::sin(angle);
      }
    }
    cosines_ = EmitConstant(main, std::move(cosines));
    sines_ = EmitConstant(main, std::move(sines));
  }

  // x is [batch, length, heads, head width].
  ValueId Apply(ValueId x) const {
    return main_.Emit("rotary_embedding", {{"X", x}, {"Cos", cosines_}, {"Sin", sines_}});
  }

 private:
  Builder& main_;
  ValueId cosines_ = kNoValue;
  ValueId sines_ = kNoValue;
};

ValueId RmsNorm(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                ValueId x) {
  const InModule scope(model, name);
  Builder& main = model.main();
  const ValueId scale = model.FilledParameter(name + ".weight", {sizes.width}, 1);
  const Attributes epsilon = {{"epsilon", static_cast<float>(sizes.norm_epsilon)}};
  return main.Name(main.Emit("rms_norm", {{"X", x}, {"Scale", scale}}, epsilon), name + ".out");
}

ValueId Attention(ModelBuilder& model, const TransformerSizes& sizes, const Rope& rope,
                  const std::string& name, ValueId x) {
  const InModule scope(model, name);
  const auto project = [&](const char* part, int64_t heads) {
    return SplitHeads(model, sizes,
                      model.Project(name + part, x, heads * sizes.head_width, sizes.deviation));
  };
  const ValueId queries = rope.Apply(project(".q_proj", sizes.heads));
  const ValueId keys = rope.Apply(project(".k_proj", sizes.key_value_heads));
  const ValueId values = project(".v_proj", sizes.key_value_heads);
  const ValueId heads = Attend(model, sizes, queries, keys, values, /*causal=*/true);
  return model.Project(name + ".o_proj", heads, sizes.width, sizes.deviation);
}

ValueId GatedFeedForward(ModelBuilder& model, const TransformerSizes& sizes,
                         const std::string& name, ValueId x) {
  const InModule scope(model, name);
  const auto project = [&](const char* part) {
    return model.Project(name + part, x, sizes.inner_width, sizes.deviation);
  };
  const ValueId gate = project(".gate_proj");
  const ValueId gated = ActivateAsGate(model, sizes.activation, gate, project(".up_proj"));
  return model.Project(name + ".down_proj", gated, sizes.width, sizes.deviation);
}

}  // namespace

ForwardPass BuildLlama(ModelBuilder& model, const ModelSpec& spec) {
  const TransformerSizes sizes(spec, kLlamaDefaults);
  const ValueId ids = TokenInput(model, sizes, "input_ids", 0);
  const ValueId labels = TokenInput(model, sizes, "labels", 1);

  Builder& main = model.main();
  const Rope rope(main, sizes, spec.architecture.rotary_base);
  const ValueId words = model.NormalParameter("embed_tokens.weight",
                                              {sizes.vocabulary, sizes.width}, sizes.deviation);
  ValueId x = EmbedTokens(model, sizes, words, ids);
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const std::string name = fmt::format("layers.{}", layer);
    const InModule scope(model, name);
    ValueId normed = RmsNorm(model, sizes, name + ".input_layernorm", x);
    x = model.Add(x, Attention(model, sizes, rope, name + ".self_attn", normed));
    normed = RmsNorm(model, sizes, name + ".post_attention_layernorm", x);
    x = model.Add(x, GatedFeedForward(model, sizes, name + ".mlp", normed));
    main.Name(x, name + ".out");
  }
  const ValueId tied = spec.architecture.tied_head.value_or(false) ? words : kNoValue;
  return {NextTokenLoss(model, sizes, RmsNorm(model, sizes, "norm", x), tied, labels),
          sizes.Describe()};
}

}  // namespace shakedown
