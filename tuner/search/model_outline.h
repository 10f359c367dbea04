// The sizes and traits of a model that decide which strategies are worth listing, and which of them
// another framework can run. They are read from the forward program, so they know no model by name.

#pragma once

#include <map>
#include <vector>

#include "tuner/models/model.h"
#include "tuner/parallel/blocks.h"

namespace shakedown {

struct ModelOutline {
  int64_t batch_size = 1;
  // Whether its layers are transformer layers. In any other model, each block counts as a layer.
  bool is_transformer = false;
  int64_t layers = 0;
  // These are 0 where the model has none.
  int64_t heads = 0;
  int64_t sequence = 0;
  int64_t experts = 0;
  int64_t key_value_heads = 0;
  int64_t vocabulary = 0;
  // The widest dimension of a linear layer, other than the vocabulary.
  int64_t inner_width = 0;
  // Of an expert's hidden layer.
  int64_t expert_width = 0;
  // Causal attention and no table of positions. Only such decoders come with a sharding plan in
  // transformers and torchtitan.
  bool is_llama_like = false;
  bool has_sliding_window = false;
  // Whether the output layer reads the table of the embedding.
  bool ties_embedding = false;
  Blocks blocks;
  // By block: how many half layers come before it. An attention is the first half of its layer.
  Ints half_layers_before;

  explicit ModelOutline(const Model& model);

  // The whole layers in each stage of our pipeline. A stage boundary in the middle of a layer moves
  // to one of its ends, towards an even split. Empty if there are more stages than blocks.
  const Ints& LayersPerStage(int64_t stages) const;

 private:
  // A search asks for the same few numbers of stages many thousands of times.
  mutable std::map<int64_t, Ints> layers_per_stage_;
};

}  // namespace shakedown
