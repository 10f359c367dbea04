#include <algorithm>

#include "tuner/models/catalog.h"
#include "tuner/models/transformer.h"

// BERT and ALBERT with a sequence classifier, and BERT as a masked language model.
// Parameters are named as transformers names them.

namespace shakedown {
namespace {

// Those of bert-base-uncased and albert-base-v2.
constexpr TransformerDefaults kBert = {.length = 512, .vocabulary = 30522, .norm_epsilon = 1e-12};
constexpr TransformerDefaults kAlbert = {
    .length = 512, .vocabulary = 30000, .activation = Activation::kTanhGelu, .norm_epsilon = 1e-12};

struct LayerNames {
  // Before "query", "key" and "value".
  std::string projections;
  std::string attention_output;
  std::string attention_norm;
  std::string up_projection;
  std::string down_projection;
  std::string last_norm;
};

ValueId LabelInput(ModelBuilder& model, const ModelSpec& spec, const TransformerSizes& sizes) {
  if (spec.architecture.masked_lm.value_or(false)) {
    return model.Input({.name = "labels",
                        .type = {DType::kInt64, {sizes.batch, sizes.length}},
                        .stream = 1,
                        .high = static_cast<double>(sizes.vocabulary)});
  }
  return model.Input({.name = "labels",
                      .type = {DType::kInt64, {spec.batch_size, 1}},
                      .stream = 1,
                      .high = static_cast<double>(spec.architecture.classes)});
}

// Without token_type_ids every token is of type 0, so that is the only row of its table.
ValueId Embed(ModelBuilder& model, const ModelSpec& spec, const TransformerSizes& sizes,
              ValueId ids, int64_t width) {
  const int64_t type_count = spec.architecture.token_types;
  const ValueId types = OptionalInput(model, sizes, spec, "token_type_ids", type_count);
  const InModule scope(model, "embeddings");
  const auto table = [&](const char* name, int64_t rows) {
    return model.NormalParameter(fmt::format("embeddings.{}_embeddings.weight", name),
                                 {rows, width}, sizes.deviation);
  };
  ValueId x = EmbedTokens(model, sizes, table("word", sizes.vocabulary), ids);
  x = model.Add(x, types == kNoValue ? table("token_type", 1)
                                     : model.main().Emit("lookup_table_v2",
                                                         {{"Ids", types},
                                                          {"W", table("token_type", type_count)}}));
  x = model.Add(x, table("position", sizes.length));
  return model.Dropout(model.LayerNorm("embeddings.LayerNorm", x, sizes.norm_epsilon),
                       sizes.embedding_dropout);
}

ValueId EncoderLayer(ModelBuilder& model, const TransformerSizes& sizes, const LayerNames& names,
                     ValueId x, const Visibility& visibility, double feed_forward_dropout) {
  const auto project = [&](const char* part) {
    return SplitHeads(model, sizes,
                      model.Linear(names.projections + part, x, sizes.width, sizes.deviation));
  };
  const ValueId queries = project("query");
  const ValueId keys = project("key");
  ValueId branch = Attend(model, sizes, queries, keys, project("value"), visibility, {});
  branch = model.Linear(names.attention_output, branch, sizes.width, sizes.deviation);
  x = model.Add(x, model.Dropout(branch, sizes.residual_dropout));
  x = model.LayerNorm(names.attention_norm, x, sizes.norm_epsilon);

  branch = model.Linear(names.up_projection, x, sizes.inner_width, sizes.deviation);
  branch = Activate(model, sizes.activation, branch);
  branch = model.Linear(names.down_projection, branch, sizes.width, sizes.deviation);
  x = model.Add(x, model.Dropout(branch, feed_forward_dropout));
  return model.LayerNorm(names.last_norm, x, sizes.norm_epsilon);
}

// Classifies each sequence by its first token.
ValueId ClassLoss(ModelBuilder& model, const ModelSpec& spec, const TransformerSizes& sizes,
                  const std::string& pooler, ValueId x, ValueId labels) {
  Builder& main = model.main();
  x = main.Emit(
      "slice", {{"Input", x}},
      {{"axes", Ints{1}}, {"starts", Ints{0}}, {"ends", Ints{1}}, {"decrease_axis", Ints{1}}});
  x = main.Emit("tanh", {{"X", model.Linear(pooler, x, sizes.width, sizes.deviation)}});
  x = model.Dropout(x, spec.dropout.value_or(spec.architecture.classifier_dropout));
  return MeanCrossEntropy(
      model, model.Linear("classifier", x, spec.architecture.classes, sizes.deviation), labels);
}

ValueId MaskedTokenLoss(ModelBuilder& model, const ModelSpec& spec, const TransformerSizes& sizes,
                        ValueId x, ValueId labels) {
  const std::string name = "cls.predictions";
  const InModule scope(model, name);
  x = model.Linear(name + ".transform.dense", x, sizes.width, sizes.deviation);
  x = model.LayerNorm(name + ".transform.LayerNorm", Activate(model, sizes.activation, x),
                      sizes.norm_epsilon);
  if (spec.architecture.tied_head.value_or(true)) {
    const ValueId words = model.NormalParameter("embeddings.word_embeddings.weight",
                                                {sizes.vocabulary, sizes.width}, sizes.deviation);
    x = model.main().Emit("matmul_v2", {{"X", x}, {"Y", words}}, {{"trans_y", true}});
    x = model.Add(x, model.FilledParameter(name + ".bias", {sizes.vocabulary}, 0));
  } else {
    x = model.Linear(name + ".decoder", x, sizes.vocabulary, sizes.deviation);
  }
  return MeanCrossEntropy(model, x, model.Reshape(labels, {0, 0, 1}));
}

}  // namespace

ForwardPass BuildBert(ModelBuilder& model, const ModelSpec& spec) {
  const TransformerSizes sizes(spec, kBert);
  const ValueId ids = TokenInput(model, sizes, "input_ids", 0);
  const ValueId labels = LabelInput(model, spec, sizes);
  const Visibility visibility = VisibilityOf(model, sizes, spec, ids);
  ValueId x = Embed(model, spec, sizes, ids, sizes.width);
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const std::string name = fmt::format("encoder.layer.{}.", layer);
    const InModule scope(model, fmt::format("encoder.layer.{}", layer));
    const LayerNames names = {name + "attention.self.",
                              name + "attention.output.dense",
                              name + "attention.output.LayerNorm",
                              name + "intermediate.dense",
                              name + "output.dense",
                              name + "output.LayerNorm"};
    x = model.main().Name(EncoderLayer(model, sizes, names, x, visibility, sizes.residual_dropout),
                          name + "out");
  }
  if (spec.architecture.masked_lm.value_or(false))
    return {MaskedTokenLoss(model, spec, sizes, x, labels), sizes.Describe() + ", masked LM"};
  return {ClassLoss(model, spec, sizes, "pooler.dense", x, labels), sizes.Describe()};
}

// Every layer has the same parameters, and no dropout after its feed-forward part.
ForwardPass BuildAlbert(ModelBuilder& model, const ModelSpec& spec) {
  const TransformerSizes sizes(spec, kAlbert);
  const ValueId ids = TokenInput(model, sizes, "input_ids", 0);
  const ValueId labels = LabelInput(model, spec, sizes);
  const Visibility visibility = VisibilityOf(model, sizes, spec, ids);
  const int64_t embedding_width =
      spec.architecture.embedding_dimension.value_or(std::clamp<int64_t>(sizes.width / 2, 1, 128));
  ValueId x =
      model.Linear("encoder.embedding_hidden_mapping_in",
                   Embed(model, spec, sizes, ids, embedding_width), sizes.width, sizes.deviation);
  const std::string name = "encoder.albert_layer_groups.0.albert_layers.0.";
  const LayerNames names = {name + "attention.",          name + "attention.dense",
                            name + "attention.LayerNorm", name + "ffn",
                            name + "ffn_output",          name + "full_layer_layer_norm"};
  for (int64_t layer = 0; layer < sizes.layers; ++layer) {
    const InModule scope(model, fmt::format("encoder.layer.{}", layer));
    x = EncoderLayer(model, sizes, names, x, visibility, 0);
    model.main().Name(x, fmt::format("encoder.layer.{}.out", layer));
  }
  return {ClassLoss(model, spec, sizes, "pooler", x, labels), sizes.Describe()};
}

}  // namespace shakedown
