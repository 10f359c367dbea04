#include <cmath>

#include "tuner/models/model_builder.h"

namespace shakedown {
namespace {

constexpr double kDeviation = 0.02;

// The defaults are those of GPT-2 124M.
struct Sizes {
  explicit Sizes(const ModelSpec& spec)
      : layers(spec.layers.value_or(12)),
        width(spec.dimension.value_or(768)),
        heads(spec.heads.value_or(width % 64 == 0 ? width / 64 : 1)),
        length(spec.seq_len.value_or(1024)),
        vocabulary(spec.vocab_size.value_or(50257)),
        dropout(spec.dropout) {
    Require(width % heads == 0, "dimension {} is not divisible by {} heads", width, heads);
  }

  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t length;
  int64_t vocabulary;
  double dropout;

  // Projections into the residual stream start smaller, the more of them there are.
  double residual_deviation() const { return kDeviation / std::sqrt(2 * layers); }
};

// Queries, keys and values have a projection each, so that each splits by heads.
ValueId Attention(ModelBuilder& model, const Sizes& sizes, const std::string& name, ValueId x) {
  const auto project = [&](const char* part) {
    return model.Reshape(model.Linear(name + part, x, sizes.width, kDeviation),
                         {0, 0, sizes.heads, sizes.width / sizes.heads});
  };
  const ValueId heads =
      model.main().Emit("scaled_dot_product_attention",
                        {{"Q", project(".q")}, {"K", project(".k")}, {"V", project(".v")}},
                        {{"causal", true}, {"dropout_prob", static_cast<float>(sizes.dropout)}});
  return model.Linear(name + ".proj", model.Reshape(heads, {0, 0, sizes.width}), sizes.width,
                      sizes.residual_deviation());
}

ValueId FeedForward(ModelBuilder& model, const Sizes& sizes, const std::string& name, ValueId x) {
  const ValueId wide = model.Linear(name + ".fc", x, 4 * sizes.width, kDeviation);
  const ValueId active = model.main().Emit("gelu", {{"X", wide}}, {{"approximate", true}});
  return model.Linear(name + ".proj", active, sizes.width, sizes.residual_deviation());
}

}  // namespace

ForwardPass BuildGpt2(ModelBuilder& model, const ModelSpec& spec) {
  const Sizes sizes(spec);
  const auto tokens = [&](const char* name, int64_t shift) {
    return model.Input({.name = name,
                        .type = {DType::kInt64, {spec.batch_size, sizes.length}},
                        .shift = shift,
                        .high = static_cast<double>(sizes.vocabulary)});
  };
  const ValueId ids = tokens("input_ids", 0);
  const ValueId labels = tokens("labels", 1);

  Builder& main = model.main();
  const ValueId words = model.NormalParameter("wte", {sizes.vocabulary, sizes.width}, kDeviation);
  const ValueId positions = model.NormalParameter("wpe", {sizes.length, sizes.width}, kDeviation);
  ValueId x = model.Add(main.Emit("lookup_table_v2", {{"Ids", ids}, {"W", words}}), positions);
  x = model.Dropout(x, sizes.dropout);
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const std::string name = fmt::format("h.{}", layer);
    const ValueId attended =
        Attention(model, sizes, name + ".attn", model.LayerNorm(name + ".ln_1", x));
    x = model.Add(x, model.Dropout(attended, sizes.dropout));
    const ValueId mixed =
        FeedForward(model, sizes, name + ".mlp", model.LayerNorm(name + ".ln_2", x));
    x = main.Name(model.Add(x, model.Dropout(mixed, sizes.dropout)), name + ".out");
  }

  // The output layer shares the word embeddings.
  const ValueId logits =
      main.Name(main.Emit("matmul_v2", {{"X", model.LayerNorm("ln_f", x)}, {"Y", words}},
                          {{"trans_y", true}}),
                "logits");
  const ValueId losses =
      main.Emit("softmax_with_cross_entropy",
                {{"Logits", logits}, {"Label", model.Reshape(labels, {0, 0, 1})}});
  return {main.Emit("mean", {{"X", losses}}),
          fmt::format("gpt2: {} layer(s), dimension {}, {} heads, sequence {}, vocabulary {}",
                      sizes.layers, sizes.width, sizes.heads, sizes.length, sizes.vocabulary)};
}

}  // namespace shakedown
