#pragma once

#include "tuner/models/transformer.h"

namespace shakedown {

// The mixture-of-experts layers of one model, as in Mixtral, and their balancing loss.
class MixtureOfExperts {
 public:
  MixtureOfExperts(ModelBuilder& model, const TransformerSizes& sizes, ExpertLayers layers)
      : model_(model), sizes_(sizes), layers_(std::move(layers)) {}

  bool IsIn(int64_t layer) const;
  // x is [batch, length, width].
  ValueId Apply(const std::string& name, ValueId x);
  // Adds transformers' balancing loss, if the model has one. It is taken for each sample and then
  // averaged, as Megatron-LM's seq_aux_loss is, so no strategy changes it.
  ValueId WithBalancingLoss(ValueId loss);

 private:
  void Accumulate(ValueId& total, ValueId per_token);

  ModelBuilder& model_;
  const TransformerSizes& sizes_;
  ExpertLayers layers_;
  // [batch, experts], over all layers so far: how often each was chosen, and its probabilities.
  ValueId choices_ = kNoValue;
  ValueId probabilities_ = kNoValue;
  int64_t routers_ = 0;
};

}  // namespace shakedown
