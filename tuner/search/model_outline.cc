#include "tuner/search/model_outline.h"

#include <algorithm>
#include <numeric>
#include "ops/attention/attention.h"

#include "graph/op_view.h"
#include "tuner/parallel/op_sharding.h"

namespace shakedown {
namespace {

bool IsAttention(const Op& op) { return op.Is(Trait::kAttention); }

}  // namespace

ModelOutline::ModelOutline(const Model& model)
    : batch_size(model.batch_size), blocks(Blocks::Of(model.forward, 1)) {
  const Program& forward = model.forward;
  for (const Op& op : forward.ops) {
    if (op.Is(Trait::kEmbedding))
      vocabulary = std::max(vocabulary, OpView(forward, op).Dims("W")[0]);
    if (op.Is(Trait::kExpertMatmul)) experts = std::gcd(experts, OpView(forward, op).Dims("W")[0]);
    if (!IsAttention(op)) continue;
    const AttentionShape shape = AttentionShape::Of({forward, op});
    if (layers++ == 0) key_value_heads = shape.key_heads;
    heads = std::gcd(heads, shape.heads);
    sequence = std::gcd(sequence, std::gcd(shape.queries, shape.keys));
  }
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

Ints ModelOutline::LayersPerStage(int64_t stages) const {
  if (stages > blocks.size()) return {};
  const std::vector<int> firsts = blocks.Stages(stages);
  Ints counts;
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
