#include "ops/fusion/loop_merging.h"

#include <algorithm>
#include <numeric>

#include "graph/half_float.h"

namespace shakedown {

namespace {

using NodeKind = LoopNode::Kind;

// The longest row that the loop's tensors allow.
int64_t PeriodOf(const Loop& loop) {
  int64_t period = loop.size;
  for (const LoopNode& node : loop.nodes) {
    if (node.tensor != LoopNode::kNone) period = std::gcd(period, node.map.period());
  }
  return period;
}

void Renumber(LoopNode& node, const std::vector<int32_t>& positions) {
  for (int32_t& operand : node.operands) {
    if (operand != LoopNode::kNone) operand = positions[operand];
  }
}

}  // namespace

std::optional<Loop> MergeLoops(const Loop& first, const Loop& second) {
  // Shorter rows than this would waste most of a vector.
  constexpr int64_t kShortRow = 16;
  const bool draws = second.Count(NodeKind::kDraw) > 0;
  const bool over_rows = second.size != first.size && second.columns == 0 && !draws &&
                         second.size * first.columns == first.size;
  if ((second.size != first.size && !over_rows) || (draws && first.Count(NodeKind::kDraw) > 0) ||
      (first.columns > 0 && second.columns > 0 && first.columns != second.columns) ||
      first.nodes.size() + second.nodes.size() > kMostLoopNodes)
    return std::nullopt;

  Loop merged = first;
  merged.columns = std::max(first.columns, second.columns);
  std::vector<int32_t> positions;
  for (LoopNode node : second.nodes) {
    Renumber(node, positions);
    if (over_rows && node.tensor != LoopNode::kNone) node.map.repeats *= first.columns;
    const auto store = std::ranges::find_if(first.nodes, [&](const LoopNode& other) {
      return node.kind == NodeKind::kLoad && other.writes() && other.tensor == node.tensor;
    });
    if (store != first.nodes.end() && (store->kind != NodeKind::kStore || store->map != node.map))
      return std::nullopt;
    positions.push_back(store == first.nodes.end() ? merged.Add(node) : store->operands[0]);
  }
  const int64_t period = PeriodOf(merged);
  const bool fits = merged.columns > 0
                        ? period % merged.columns == 0
                        : period >= std::min({kShortRow, PeriodOf(first), PeriodOf(second)});
  return fits ? std::optional(std::move(merged)) : std::nullopt;
}

Loop FinishLoop(const Loop& loop, const std::function<bool(ValueId)>& is_needed) {
  std::vector<LoopNode> nodes = loop.nodes;
  std::vector<bool> used(nodes.size());
  for (auto i = std::ssize(nodes) - 1; i >= 0; --i) {
    LoopNode& node = nodes[i];
    if (node.writes()) used[i] = is_needed(node.tensor);
    // A store rounds by itself.
    const NodeKind rounding =
        node.dtype == DType::kFloat16 ? NodeKind::kRoundToFloat16 : NodeKind::kRoundToBFloat16;
    if (node.kind == NodeKind::kStore && IsHalfPrecision(node.dtype) &&
        nodes[node.operands[0]].kind == rounding)
      node.operands[0] = nodes[node.operands[0]].operands[0];
    for (const int32_t operand : node.operands) {
      if (used[i] && operand != LoopNode::kNone) used[operand] = true;
    }
  }
  Loop finished{loop.size, loop.columns > 0 ? loop.columns : PeriodOf(loop)};
  std::vector<int32_t> positions(nodes.size());
  for (const bool writes : {false, true}) {
    for (size_t i = 0; i < nodes.size(); ++i) {
      LoopNode& node = nodes[i];
      if (!used[i] || node.writes() != writes) continue;
      Renumber(node, positions);
      const auto is_per_row = [&](int32_t operand) {
        return operand == LoopNode::kNone || finished.nodes[operand].is_per_row != 0;
      };
      const bool per_row =
          node.tensor != LoopNode::kNone
              ? node.map.repeats > 1
              : node.kind == NodeKind::kRowSum || (node.kind != NodeKind::kDraw &&
                                                   std::ranges::all_of(node.operands, is_per_row));
      node.is_per_row = per_row ? 1 : 0;
      positions[i] = static_cast<int32_t>(finished.nodes.size());
      finished.nodes.push_back(node);
    }
  }
  return finished;
}

}  // namespace shakedown
