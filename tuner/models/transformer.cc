#include "tuner/models/transformer.h"

#include <algorithm>

#include "ops/common/broadcast.h"

namespace shakedown {
namespace {

int64_t PadRow(std::optional<int64_t> token, int64_t vocabulary) {
  if (!token || *token < -vocabulary || *token >= vocabulary) return -1;
  return *token < 0 ? *token + vocabulary : *token;
}

}  // namespace

TransformerSizes::TransformerSizes(const ModelSpec& spec, const TransformerDefaults& defaults)
    : model(spec.name),
      batch(spec.batch_size),
      layers(spec.layers.value_or(12)),
      width(spec.dimension.value_or(768)),
      heads(spec.heads.value_or(width % 64 == 0 ? width / 64 : 1)),
      key_value_heads(spec.architecture.key_value_heads.value_or(heads)),
      head_width(spec.architecture.head_dimension.value_or(width / heads)),
      inner_width(spec.architecture.inner_dimension.value_or(defaults.expansion * width)),
      length(spec.seq_len.value_or(defaults.length)),
      vocabulary(spec.vocab_size.value_or(defaults.vocabulary)),
      pad_token(PadRow(spec.architecture.pad_token, vocabulary)),
      activation(spec.architecture.activation.value_or(defaults.activation)),
      norm_epsilon(spec.architecture.norm_epsilon.value_or(defaults.norm_epsilon)),
      deviation(spec.architecture.deviation),
      embedding_dropout(spec.dropout.value_or(spec.architecture.embedding_dropout)),
      attention_dropout(spec.dropout.value_or(spec.architecture.attention_dropout)),
      residual_dropout(spec.dropout.value_or(spec.architecture.residual_dropout)) {
  Require(spec.architecture.head_dimension || width % heads == 0,
          "dimension {} is not divisible by {} heads", width, heads);
  Require(heads % key_value_heads == 0, "{} heads are not divisible by {} key/value heads", heads,
          key_value_heads);
}

std::string TransformerSizes::Describe() const {
  const std::string grouped =
      key_value_heads == heads ? "" : fmt::format(" ({} for keys and values)", key_value_heads);
  return fmt::format("{}: {} layer(s), dimension {}, {} heads{}, sequence {}, vocabulary {}", model,
                     layers, width, heads, grouped, length, vocabulary);
}

ValueId TokenInput(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                   int64_t shift) {
  return model.Input({.name = name,
                      .type = {DType::kInt64, {sizes.batch, sizes.length}},
                      .shift = shift,
                      .high = static_cast<double>(sizes.vocabulary)});
}

ValueId EmbedTokens(ModelBuilder& model, const TransformerSizes& sizes, ValueId table,
                    ValueId ids) {
  const std::string name = model.main().program().name(table);
  const InModule scope(model, name.substr(0, name.rfind('.')));
  return model.main().Emit("lookup_table_v2", {{"Ids", ids}, {"W", table}},
                           {{"frozen_row", sizes.pad_token}});
}

ValueId Activate(ModelBuilder& model, Activation activation, ValueId x) {
  Builder& main = model.main();
  if (activation == Activation::kRelu) return main.Emit("relu", {{"X", x}});
  if (activation == Activation::kSilu) return main.Emit("silu", {{"X", x}});
  return main.Emit("gelu", {{"X", x}}, {{"approximate", activation == Activation::kTanhGelu}});
}

ValueId ActivateAsGate(ModelBuilder& model, Activation activation, ValueId gate, ValueId x) {
  if (activation == Activation::kRelu)
    return model.main().Emit("elementwise_mul",
                             {{"X", Activate(model, activation, gate)}, {"Y", x}});
  const char* const name = activation == Activation::kSilu   ? "silu"
                           : activation == Activation::kGelu ? "gelu"
                                                             : "gelu_tanh";
  return model.main().Emit("gated_activation", {{"X", gate}, {"Y", x}}, {{"activation", name}});
}

ValueId SplitHeads(ModelBuilder& model, const TransformerSizes& sizes, ValueId x) {
  const int64_t heads = model.main().TypeOf(x).shape.back() / sizes.head_width;
  return model.Reshape(x, {0, 0, heads, sizes.head_width});
}

ValueId OptionalInput(ModelBuilder& model, const TransformerSizes& sizes, const ModelSpec& spec,
                      const std::string& name, int64_t limit) {
  if (std::ranges::count(spec.fed_inputs, name) == 0) return kNoValue;
  return model.Input({.name = name,
                      .type = {DType::kInt64, {sizes.batch, sizes.length}},
                      .stream = 2,
                      .high = static_cast<double>(limit)});
}

Visibility VisibilityOf(ModelBuilder& model, const TransformerSizes& sizes, const ModelSpec& spec,
                        ValueId ids, bool needs_positions) {
  Builder& main = model.main();
  const auto filled = [&](int64_t value) {
    return main.Emit("fill_any_like", {{"X", ids}}, {{"value", static_cast<double>(value)}});
  };
  const auto apply = [&](const char* op, ValueId x, ValueId y) {
    return main.Emit(op, {{"X", x}, {"Y", y}});
  };
  const auto sums = [&](ValueId x, bool exclusive) {
    return main.Emit("cumsum", {{"X", x}}, {{"exclusive", exclusive}});
  };
  Visibility visibility;
  ValueId& end = visibility.end_query;
  if (const std::optional<int64_t> separator = spec.document_separator) {
    Require(*separator < sizes.vocabulary,
            "--document_separator {} is outside the vocabulary of {}", *separator,
            sizes.vocabulary);
    const ValueId documents =
        sums(CastTo(main, apply("equal", ids, filled(*separator)), DType::kInt64), true);
    const ValueId lengths = main.Emit(
        "put_along_axis", {{"Input", filled(0)}, {"Index", documents}, {"Value", filled(1)}},
        {{"Axis", 1}, {"Reduce", "add"}});
    const auto of_own_document = [&](ValueId list) {
      return main.Emit("take_along_axis", {{"Input", list}, {"Index", documents}}, {{"Axis", 1}});
    };
    end = of_own_document(sums(lengths, false));
    if (needs_positions) {
      visibility.positions =
          apply("elementwise_sub", sums(filled(1), true), of_own_document(sums(lengths, true)));
    }
  }
  if (const ValueId mask = OptionalInput(model, sizes, spec, "attention_mask", 2);
      mask != kNoValue) {
    const ValueId counts = CastTo(main, CastTo(main, mask, DType::kBool), DType::kInt64);
    end = apply("elementwise_mul", counts, end == kNoValue ? filled(sizes.length) : end);
  }
  if (end != kNoValue) end = CastTo(main, end, DType::kInt32);
  return visibility;
}

ValueId Attend(ModelBuilder& model, const TransformerSizes& sizes, ValueId queries, ValueId keys,
               ValueId values, const Visibility& visibility, Attributes attributes) {
  Arguments inputs = {{"Q", queries}, {"K", keys}, {"V", values}};
  if (visibility.end_query != kNoValue) inputs.emplace_back("EndQuery", visibility.end_query);
  attributes["dropout_prob"] = static_cast<float>(sizes.attention_dropout);
  const ValueId heads = model.main().Emit("scaled_dot_product_attention", inputs, attributes);
  return model.Reshape(heads, {0, 0, sizes.heads * sizes.head_width});
}

// The mean is over the labels that count, as in PyTorch. Each loss is divided before the sum, so
// that replicas and micro-batches add up their partial values only at the end of the step.
ValueId MeanCrossEntropy(ModelBuilder& model, ValueId logits, ValueId labels) {
  constexpr int kIgnoredLabel = -100;
  const InModule scope(model, "loss");
  Builder& main = model.main();
  const auto constant = [&](DType dtype, int value) {
    return main.Emit("fill_constant", {},
                     {{"shape", Ints{1}}, {"dtype", Code(dtype)}, {"value", value}});
  };
  const auto total = [&](ValueId x) {
    return main.Emit("reduce_sum", {{"X", x}}, {{"reduce_all", true}});
  };
  const ValueId counts = main.Emit(
      "not_equal", {{"X", labels}, {"Y", constant(main.TypeOf(labels).dtype, kIgnoredLabel)}});
  const ValueId count =
      total(main.Emit("cast", {{"X", counts}},
                      {{"in_dtype", Code(DType::kBool)}, {"out_dtype", Code(DType::kFloat32)}}));
  // A batch in which no label counts has a loss of 0, and no gradient.
  const ValueId divisor =
      main.Name(main.Emit("elementwise_max", {{"X", count}, {"Y", constant(DType::kFloat32, 1)}}),
                "counted_labels");
  const ValueId losses = main.Emit("softmax_with_cross_entropy",
                                   {{"Logits", main.Name(logits, "logits")}, {"Label", labels}},
                                   {{"ignore_index", kIgnoredLabel}});
  return total(main.Emit("elementwise_div", {{"X", losses}, {"Y", divisor}}));
}

ValueId NextTokenLoss(ModelBuilder& model, const TransformerSizes& sizes, ValueId x,
                      ValueId tied_words, ValueId labels, double softcap) {
  const InModule scope(model, "lm_head");
  ValueId logits =
      tied_words == kNoValue
          ? model.Project("lm_head", x, sizes.vocabulary, sizes.deviation)
          : model.main().Emit("matmul_v2", {{"X", x}, {"Y", tied_words}}, {{"trans_y", true}});
  if (softcap > 0)
    logits =
        model.Scale(model.main().Emit("tanh", {{"X", model.Scale(logits, 1 / softcap)}}), softcap);
  return MeanCrossEntropy(model, logits, model.Reshape(labels, {0, 0, 1}));
}

}  // namespace shakedown
