#include "tuner/parallel/blocks.h"

#include <algorithm>
#include <numeric>

#include "graph/passes/subprogram.h"
#include "tuner/parallel/op_sharding.h"

namespace shakedown {
namespace {

// About what a processor can compute while it moves one byte.
constexpr double kFlopsForByte = 10;

// An activation is alive before the ops in (made, last_used].
struct Life {
  ValueId value;
  int made;
  int last_used;
};

std::vector<Life> LivesOf(const Program& program, const std::vector<bool>& activations) {
  std::vector<int> last_use(program.values.size(), -1);
  for (int i = 0; i < std::ssize(program.ops); ++i) {
    for (const ValueId input : AllInputs(program.ops[i])) last_use[input] = i;
  }
  std::vector<Life> lives;
  for (int i = 0; i < std::ssize(program.ops); ++i) {
    for (const ValueId output : Flatten(program.ops[i].outputs)) {
      if (activations[output] && last_use[output] > i)
        lives.push_back({output, i, last_use[output]});
    }
  }
  return lives;
}

struct CutPoint {
  int op = 0;
  int64_t count = 0;
  int64_t bytes = 0;
};

// Between each two layers, the last place where the fewest bytes of activations are live.
std::vector<CutPoint> CutPointsOf(const Program& program) {
  const std::vector<bool> activations = Activations(program);
  std::vector<CutPoint> changes(program.ops.size() + 1);
  for (const Life& life : LivesOf(program, activations)) {
    for (const auto& [op, sign] :
         {std::pair(life.made + 1, 1), std::pair(life.last_used + 1, -1)}) {
      changes[op].count += sign;
      changes[op].bytes += sign * program.type(life.value).bytes();
    }
  }
  std::vector<CutPoint> cut_points;
  CutPoint here;
  std::optional<CutPoint> smallest;
  bool past_a_layer = false;
  for (const Op& op : program.ops) {
    here.count += changes[here.op].count;
    here.bytes += changes[here.op].bytes;
    if (past_a_layer && (!smallest || here.bytes <= smallest->bytes)) smallest = here;
    if (IsLayer(op) && activations[op.outputs[0][0]]) {
      if (smallest && smallest->count > 0) cut_points.push_back(*smallest);
      smallest.reset();
      past_a_layer = true;
    }
    ++here.op;
  }
  return cut_points;
}

// The cut points with the fewest live tensors, except for any with far more bytes than its
// neighbours.
std::vector<CutPoint> Smallest(std::vector<CutPoint> cut_points) {
  if (cut_points.empty()) return cut_points;
  const int64_t fewest = std::ranges::min(cut_points, {}, &CutPoint::count).count;
  std::erase_if(cut_points, [&](const CutPoint& cut_point) { return cut_point.count > fewest; });
  std::vector<CutPoint> kept;
  for (size_t i = 0; i < cut_points.size(); ++i) {
    const int64_t around = std::max(i > 0 ? cut_points[i - 1].bytes : 0,
                                    i + 1 < cut_points.size() ? cut_points[i + 1].bytes : 0);
    if (around == 0 || 2 * cut_points[i].bytes <= 3 * around) kept.push_back(cut_points[i]);
  }
  return kept;
}

}  // namespace

std::vector<bool> Activations(const Program& program) {
  std::vector<bool> activations = DownstreamOfParameters(program);
  const std::vector<bool> fed = Downstream(program, program.feeds);
  for (size_t value = 0; value < fed.size(); ++value)
    activations[value] = activations[value] && fed[value];
  return activations;
}

std::vector<Values> AliveBefore(const Program& forward, const std::vector<int>& ops) {
  std::vector<Values> alive(ops.size());
  for (const Life& life : LivesOf(forward, Activations(forward))) {
    for (auto op = std::ranges::upper_bound(ops, life.made);
         op != ops.end() && *op <= life.last_used; ++op) {
      alive[op - ops.begin()].push_back(life.value);
    }
  }
  return alive;
}

Blocks Blocks::Of(const Program& forward, int64_t wanted) {
  const std::vector<CutPoint> all = CutPointsOf(forward);
  const std::vector<CutPoint> best = Smallest(all);
  Blocks blocks{.starts = {0}};
  for (const CutPoint& cut_point : std::ssize(best) + 1 >= wanted ? best : all)
    blocks.starts.push_back(cut_point.op);
  for (int i = 0; i < std::ssize(forward.ops); ++i) {
    if (std::ranges::binary_search(blocks.starts, i)) blocks.costs.push_back(0);
    if (forward.ops[i].def->view || IsConditional(forward.ops[i])) continue;
    const OpView op(forward, forward.ops[i]);
    const Cost cost = CostOf(op);
    // A lookup reads only some of its table.
    blocks.costs.back() += op.Is(Trait::kEmbedding)
                               ? kFlopsForByte * static_cast<double>(op.Type("Out").bytes())
                               : cost.flops + kFlopsForByte * cost.bytes;
  }
  return blocks;
}

std::vector<int> Blocks::Balance(int begin, int end, int64_t count) const {
  count = std::min<int64_t>(count, end - begin);
  // From the back, since the first stages of a pipeline hold the most activations.
  const auto runs_within = [&](double limit) {
    std::vector<int> firsts;
    double sum = 0;
    for (int block = end - 1; block >= begin; --block) {
      sum += costs[block];
      const bool must_cut = block - begin == count - std::ssize(firsts) - 1;
      if (block > begin && !must_cut && sum + costs[block - 1] <= limit) continue;
      firsts.push_back(block);
      sum = 0;
    }
    std::ranges::reverse(firsts);
    return firsts;
  };
  double low = *std::max_element(costs.begin() + begin, costs.begin() + end);
  double high = 2 * std::accumulate(costs.begin() + begin, costs.begin() + end, 0.0);
  for (int round = 0; round < 50; ++round) {
    const double middle = (low + high) / 2;
    (std::ssize(runs_within(middle)) <= count ? high : low) = middle;
  }
  return runs_within(high);
}

}  // namespace shakedown
