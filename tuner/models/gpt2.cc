#include <cmath>

#include "tuner/models/catalog.h"
#include "tuner/models/transformer.h"

namespace shakedown {
namespace {

// Those of GPT-2 124M.
constexpr TransformerDefaults kGpt2Defaults = {
    .length = 1024, .vocabulary = 50257, .activation = Activation::kTanhGelu, .norm_epsilon = 1e-5};

// Projections into the residual stream start smaller, the more of them there are.
ValueId IntoResidual(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                     ValueId x) {
  const double deviation = sizes.deviation / std::sqrt(2 * sizes.layers);
  return model.Dropout(model.Linear(name + ".proj", x, sizes.width, deviation),
                       sizes.residual_dropout);
}

// Queries, keys and values have a projection each, so that each can be sharded by heads.
ValueId Attention(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                  ValueId x, const Visibility& visibility) {
  const InModule scope(model, name);
  const auto project = [&](const char* part) {
    return SplitHeads(model, sizes, model.Linear(name + part, x, sizes.width, sizes.deviation));
  };
  const ValueId queries = project(".q");
  const ValueId keys = project(".k");
  return IntoResidual(
      model, sizes, name,
      Attend(model, sizes, queries, keys, project(".v"), visibility, {{"causal", true}}));
}

ValueId FeedForward(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                    ValueId x) {
  const InModule scope(model, name);
  const ValueId hidden = model.Linear(name + ".fc", x, sizes.inner_width, sizes.deviation);
  return IntoResidual(model, sizes, name, Activate(model, sizes.activation, hidden));
}

}  // namespace

ForwardPass BuildGpt2(ModelBuilder& model, const ModelSpec& spec) {
  const TransformerSizes sizes(spec, kGpt2Defaults);
  const ValueId ids = TokenInput(model, sizes, "input_ids", 0);
  const ValueId labels = TokenInput(model, sizes, "labels", 1);

  Builder& main = model.main();
  const ValueId words =
      model.NormalParameter("wte", {sizes.vocabulary, sizes.width}, sizes.deviation);
  const ValueId positions =
      model.NormalParameter("wpe", {sizes.length, sizes.width}, sizes.deviation);
  const Visibility visibility = VisibilityOf(model, sizes, spec, ids, /*needs_positions=*/true);
  ValueId x = EmbedTokens(model, sizes, words, ids);
  x = model.Add(
      x, visibility.positions == kNoValue
             ? positions
             : main.Emit("lookup_table_v2", {{"Ids", visibility.positions}, {"W", positions}}));
  x = model.Dropout(x, sizes.embedding_dropout);
  const auto normed = [&](const std::string& name) {
    return model.LayerNorm(name, x, sizes.norm_epsilon);
  };
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const std::string name = fmt::format("h.{}", layer);
    const InModule scope(model, name);
    x = model.Add(x, Attention(model, sizes, name + ".attn", normed(name + ".ln_1"), visibility));
    x = model.Add(x, FeedForward(model, sizes, name + ".mlp", normed(name + ".ln_2")));
    main.Name(x, name + ".out");
  }
  const ValueId tied = spec.architecture.tied_head.value_or(true) ? words : kNoValue;
  return {NextTokenLoss(model, sizes, normed("ln_f"), tied, labels), sizes.Describe()};
}

}  // namespace shakedown
