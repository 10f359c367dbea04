#pragma once

#include "tuner/models/model_builder.h"

namespace shakedown {

// What differs between the transformers when neither a flag nor a configuration says.
struct TransformerDefaults {
  int64_t length = 0;
  int64_t vocabulary = 0;
  // The feed-forward layer's width over the hidden one.
  int64_t expansion = 4;
  Activation activation = Activation::kGelu;
  double norm_epsilon = 0;
};

// A transformer's sizes, all settled and checked.
struct TransformerSizes {
  TransformerSizes(const ModelSpec& spec, const TransformerDefaults& defaults);

  std::string Describe() const;

  std::string model;
  int64_t batch;
  int64_t layers;
  int64_t width;
  int64_t heads;
  int64_t key_value_heads;
  int64_t head_width;
  int64_t inner_width;
  int64_t length;
  int64_t vocabulary;
  // -1 if there is none in the vocabulary.
  int64_t pad_token;
  Activation activation;
  double norm_epsilon;
  double deviation;
  double embedding_dropout;
  double attention_dropout;
  double residual_dropout;
};

// [batch, length] token ids. A shift of 1 gives the next tokens of the same text.
ValueId TokenInput(ModelBuilder& model, const TransformerSizes& sizes, const std::string& name,
                   int64_t shift);

ValueId EmbedTokens(ModelBuilder& model, const TransformerSizes& sizes, ValueId table, ValueId ids);

ValueId Activate(ModelBuilder& model, Activation activation, ValueId x);
// activation(gate) * x.
ValueId ActivateAsGate(ModelBuilder& model, Activation activation, ValueId gate, ValueId x);

// [batch, length, heads * head width] as [batch, length, heads, head width].
ValueId SplitHeads(ModelBuilder& model, const TransformerSizes& sizes, ValueId x);

// [batch, length] integers below `limit`, if the spec has data for them; else kNoValue.
ValueId OptionalInput(ModelBuilder& model, const TransformerSizes& sizes, const ModelSpec& spec,
                      const std::string& name, int64_t limit);

// What padding and the ends of documents hide. Each is [batch, length], or kNoValue if it would
// hide nothing.
struct Visibility {
  // For each key, the first query that does not see it.
  ValueId end_query = kNoValue;
  // For each token, its position in its document.
  ValueId positions = kNoValue;
};
// Adds the input attention_mask, if the spec has data for it.
Visibility VisibilityOf(ModelBuilder& model, const TransformerSizes& sizes, const ModelSpec& spec,
                        ValueId ids, bool needs_positions = false);

// Attention over split heads, which it joins again.
ValueId Attend(ModelBuilder& model, const TransformerSizes& sizes, ValueId queries, ValueId keys,
               ValueId values, const Visibility& visibility, Attributes attributes);

// Labels have the shape of the logits, with a last dimension of 1.
ValueId MeanCrossEntropy(ModelBuilder& model, ValueId logits, ValueId labels);

// A language model's output layer and loss. The layer is `tied_words` transposed, or where that is
// kNoValue the parameter "lm_head.weight".
ValueId NextTokenLoss(ModelBuilder& model, const TransformerSizes& sizes, ValueId x,
                      ValueId tied_words, ValueId labels, double softcap = 0);

}  // namespace shakedown
