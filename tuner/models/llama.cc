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

ValueId Multiply(Builder& main, ValueId x, ValueId y) {
  return main.Emit("elementwise_mul", {{"X", x}, {"Y", y}});
}

// Rotary positions. Element i of a head pairs with element i + head width / 2.
class Rope {
 public:
  Rope(Builder& main, const TransformerSizes& sizes, double base) : main_(main) {
    // Every rank's context holds the tables.
    constexpr int64_t kMaxTable = 1 << 25;
    Require(sizes.head_width % 2 == 0, "rotary positions need heads of an even width, not {}",
            sizes.head_width);
    const Shape shape = {sizes.length, 1, sizes.head_width};
    Require(Elements(shape) <= kMaxTable, "--seq_len times the head width is past the limit of {}",
            kMaxTable);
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
        const int64_t at = position * sizes.head_width + i;
        cosines.As<float>()[at] = cosines.As<float>()[at + half] = std::cos(angle);
        sines.As<float>()[at + half] = std::sin(angle);
        sines.As<float>()[at] = -sines.As<float>()[at + half];
      }
    }
    cosines_ = EmitConstant(main, std::move(cosines));
    signed_sines_ = EmitConstant(main, std::move(sines));
  }

  // x is [batch, length, heads, head width].
  ValueId Apply(ValueId x) const {
    const Values halves = main_.Add("split", {{"X", x}}, {{"axis", 3}, {"num", 2}}).Operands("Out");
    const ValueId swapped =
        main_.Emit("concat", {{"X", Values{halves[1], halves[0]}}}, {{"axis", 3}});
    return main_.Emit("elementwise_add", {{"X", Multiply(main_, x, cosines_)},
                                          {"Y", Multiply(main_, swapped, signed_sines_)}});
  }

 private:
  Builder& main_;
  ValueId cosines_ = kNoValue;
  ValueId signed_sines_ = kNoValue;
};

ValueId RmsNorm(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                ValueId x) {
  const InModule scope(model, name);
  Builder& main = model.main();
  const ValueId mean = main.Emit("reduce_mean", {{"X", main.Emit("square", {{"X", x}})}},
                                 {{"dim", Ints{2}}, {"keep_dim", true}});
  const ValueId padded =
      main.Emit("scale", {{"X", mean}}, {{"bias", static_cast<float>(sizes.norm_epsilon)}});
  const ValueId unit = Multiply(main, x, main.Emit("rsqrt", {{"X", padded}}));
  const ValueId scale = model.FilledParameter(name + ".weight", {sizes.width}, 1);
  return main.Name(Multiply(main, unit, scale), name + ".out");
}

// Repeats each key or value head for the queries that share it.
ValueId ForEachQuery(ModelBuilder& model, const TransformerSizes& sizes, ValueId x) {
  const int64_t group = sizes.heads / sizes.key_value_heads;
  if (group == 1) return x;
  x = model.main().Emit("unsqueeze2", {{"X", x}}, {{"axes", Ints{3}}});
  x = model.main().Emit("expand_v2", {{"X", x}}, {{"shape", Ints{-1, -1, -1, group, -1}}});
  return model.Reshape(x, {0, 0, sizes.heads, sizes.head_width});
}

ValueId Attention(ModelBuilder& model, const TransformerSizes& sizes, const Rope& rope,
                  const std::string& name, ValueId x) {
  const InModule scope(model, name);
  const auto project = [&](const char* part, int64_t heads) {
    return SplitHeads(model, sizes,
                      model.Project(name + part, x, heads * sizes.head_width, sizes.deviation));
  };
  const ValueId queries = rope.Apply(project(".q_proj", sizes.heads));
  const ValueId keys =
      ForEachQuery(model, sizes, rope.Apply(project(".k_proj", sizes.key_value_heads)));
  const ValueId values = ForEachQuery(model, sizes, project(".v_proj", sizes.key_value_heads));
  const ValueId heads = Attend(model, sizes, queries, keys, values, /*causal=*/true);
  return model.Project(name + ".o_proj", heads, sizes.width, sizes.deviation);
}

ValueId GatedFeedForward(ModelBuilder& model, const TransformerSizes& sizes,
                         const std::string& name, ValueId x) {
  const InModule scope(model, name);
  const auto project = [&](const char* part) {
    return model.Project(name + part, x, sizes.inner_width, sizes.deviation);
  };
  const ValueId gate = Activate(model, sizes.activation, project(".gate_proj"));
  const ValueId gated = Multiply(model.main(), gate, project(".up_proj"));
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
