#include "tuner/search/model_outline.h"

#include <algorithm>
#include <mutex>
#include <numeric>
#include "ops/attention/attention.h"

#include "graph/op_view.h"
#include "tuner/parallel/op_sharding.h"

namespace shakedown {
namespace {

bool IsAttention(const Op& op) { return op.Is(Trait::kAttention); }

// Follows the ops that only change a weight's form, as a tied output layer transposes it.
bool IsMultiplied(const Program& forward, ValueId table) {
  Values forms = {table};
  for (const Op& op : forward.ops) {
    if (std::ranges::none_of(AllInputs(op),
                             [&](ValueId in) { return std::ranges::count(forms, in); }))
      continue;
    if (op.Is(Trait::kContraction)) return true;
    if (op.Is(Trait::kTranspose) || op.Is(Trait::kCast)) forms.push_back(op.outputs[0][0]);
  }
  return false;
}

// A table of positions that is as long as the sequence needs no lookup.
bool AddsATable(const Program& forward) {
  std::vector<bool> is_matrix(forward.values.size());
  for (const State& state : forward.state) {
    if (state.is_parameter && state.in != kNoValue)
      is_matrix[state.in] = forward.type(state.in).shape.size() == 2;
  }
  return std::ranges::any_of(forward.ops, [&](const Op& op) {
    return op.Is(Trait::kElementwise) && !op.Is(Trait::kCast) &&
           std::ranges::any_of(AllInputs(op), [&](ValueId in) { return is_matrix[in]; });
  });
}

}  // namespace

ModelOutline::ModelOutline(const Model& model)
    : batch_size(model.batch_size), blocks(Blocks::Of(model.forward, 1)) {
  const Program& forward = model.forward;
  int tables = 0;
  bool is_causal = true;
  for (const Op& op : forward.ops) {
    const OpView view(forward, op);
    if (op.Is(Trait::kEmbedding)) {
      ++tables;
      vocabulary = std::max(vocabulary, view.Dims("W")[0]);
      ties_embedding = ties_embedding || IsMultiplied(forward, view.Operand("W"));
    }
    if (op.Is(Trait::kExpertMatmul)) {
      if (experts == 0) expert_width = view.Dims("Out").back();
      experts = std::gcd(experts, view.Dims("W")[0]);
    }
    if (!IsAttention(op)) continue;
    const AttentionShape shape = AttentionShape::Of({forward, op});
    if (layers++ == 0) key_value_heads = shape.key_heads;
    heads = std::gcd(heads, shape.heads);
    sequence = std::gcd(sequence, std::gcd(shape.queries, shape.keys));
    is_causal = is_causal && shape.keys_after == 0;
    has_sliding_window = has_sliding_window || shape.keys_before < shape.queries - 1;
  }
  is_llama_like = layers > 0 && is_causal && tables == 1 && !AddsATable(forward);
  for (const State& state : forward.state) {
    const Shape& shape = forward.type(state.last()).shape;
    if (!state.is_parameter || shape.size() != 2) continue;
    // A table's rows are tokens or positions, not features.
    const bool is_table = std::ranges::any_of(forward.ops, [&](const Op& op) {
      return op.Is(Trait::kEmbedding) && OpView(forward, op).Operand("W") == state.in;
    });
    for (const int64_t size : shape) {
      if (!is_table && size != vocabulary) inner_width = std::max(inner_width, size);
    }
  }
  is_transformer = layers > 0;
  if (!is_transformer) layers = blocks.size();

  int64_t begun = 0;
  bool in_a_layer = false;
  for (int block = 0; block < blocks.size(); ++block) {
    half_layers_before.push_back(2 * begun - (in_a_layer ? 1 : 0));
    const auto end = block + 1 < blocks.size() ? forward.ops.begin() + blocks.starts[block + 1]
                                               : forward.ops.end();
    const auto attentions =
        std::count_if(forward.ops.begin() + blocks.starts[block], end, IsAttention);
    begun += is_transformer ? attentions : 1;
    in_a_layer = attentions > 0;
  }
}

const Ints& ModelOutline::LayersPerStage(int64_t stages) const {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  Ints& counts = layers_per_stage_[stages];
  if (!counts.empty() || stages > blocks.size()) return counts;
  const std::vector<int> firsts = blocks.Stages(stages);
  int64_t taken = 0;
  for (int64_t stage = 1; stage < stages; ++stage) {
    const int64_t halves = half_layers_before[firsts[stage]];
    const bool is_early = halves * stages <= 2 * layers * stage;
    const int64_t boundary = (halves + (is_early ? 1 : 0)) / 2;
    counts.push_back(boundary - taken);
    taken = boundary;
  }
  counts.push_back(layers - taken);
  return counts;
}

}  // namespace shakedown
