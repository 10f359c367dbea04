#include "tuner/parallel/blocks.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/passes/subprogram.h"
#include "tuner/parallel/op_sharding.h"

namespace shakedown {
namespace {

// About what a processor can compute while it moves one byte.
constexpr double kFlopsForByte = 10;
// More than an attention block has with an adapter on each projection.
constexpr size_t kMostLayersInBlock = 16;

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

// For each op and for the end, the cost of all the ops before it.
std::vector<double> CostsBefore(const Program& forward) {
  std::vector<double> before = {0};
  for (const Op& op : forward.ops) before.push_back(before.back() + RoughCost({forward, op}));
  return before;
}

}  // namespace

double RoughCost(const OpView& op) {
  if (op.def().view || IsConditional(op.op()) || op.Is(Trait::kParameterUse)) return 0;
  // A lookup reads only some of its table.
  if (op.Is(Trait::kEmbedding)) return kFlopsForByte * static_cast<double>(op.Type("Out").bytes());
  const Cost cost = op.Is(Trait::kAttention) ? ExecutedCostOf(op) : CostOf(op);
  return cost.flops + kFlopsForByte * cost.bytes;
}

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
  const std::vector<double> before = CostsBefore(forward);
  const auto ops = static_cast<int>(forward.ops.size());
  Blocks blocks{.starts = {0}};
  // Activations that are live all through a stretch, such as an encoder's output or a skip
  // connection, keep its cut points from being the smallest. So each stretch is looked at by
  // itself.
  std::vector<std::pair<int, int>> open = {{0, ops}};
  while (!open.empty()) {
    auto [begin, end] = open.back();
    open.pop_back();
    const std::vector inside(std::ranges::upper_bound(all, begin, {}, &CutPoint::op),
                             std::ranges::lower_bound(all, end, {}, &CutPoint::op));
    const bool is_large = (before[end] - before[begin]) * static_cast<double>(wanted) > before[ops];
    if (inside.empty() || (end - begin < ops && inside.size() < kMostLayersInBlock && !is_large))
      continue;
    for (const CutPoint& cut_point : Smallest(inside)) {
      open.emplace_back(std::exchange(begin, cut_point.op), cut_point.op);
      blocks.starts.push_back(cut_point.op);
    }
    open.emplace_back(begin, end);
  }
  if (blocks.size() < wanted) {
    blocks.starts = {0};
    for (const CutPoint& cut_point : all) blocks.starts.push_back(cut_point.op);
  }
  std::ranges::sort(blocks.starts);
  for (int block = 0; block < blocks.size(); ++block)
    blocks.costs.push_back(before[block + 1 < blocks.size() ? blocks.starts[block + 1] : ops] -
                           before[blocks.starts[block]]);
  return blocks;
}

std::vector<int> FirstOpsOfStages(const Program& forward, int64_t stages) {
  return FirstOpsOfStages(Blocks::Of(forward, stages), stages);
}

std::vector<int> FirstOpsOfStages(const Blocks& blocks, int64_t stages) {
  Require(blocks.size() >= stages,
          "{} pipeline stages are more than the {} block(s) that the model can be cut into", stages,
          blocks.size());
  std::vector<int> ops = blocks.Stages(stages);
  for (int& first : ops) first = blocks.starts[first];
  return ops;
}

std::vector<int> Blocks::Stages(int64_t count) const {
  std::vector<double> before = {0};
  std::partial_sum(costs.begin(), costs.end(), std::back_inserter(before));
  std::vector<int> firsts = Balance(0, size(), count);
  double limit = 0;
  for (size_t i = 0; i < firsts.size(); ++i)
    limit =
        std::max(limit, before[i + 1 < firsts.size() ? firsts[i + 1] : size()] - before[firsts[i]]);

  // The least sum of squared costs with which the stages so far cover the blocks before each one.
  // On a tie the later stages get more, since the first ones hold the most activations.
  constexpr double kRounding = 1 + 1e-9;
  std::vector<double> least(size() + 1, INFINITY);
  least[0] = 0;
  std::vector<std::vector<int>> best_first(firsts.size(), std::vector<int>(size() + 1));
  for (std::vector<int>& first_of : best_first) {
    for (int end = size(); end >= 0; --end) {
      least[end] = INFINITY;
      for (int first = end - 1; first >= 0 && before[end] - before[first] <= limit * kRounding;
           --first) {
        const double total = least[first] + std::pow(before[end] - before[first], 2);
        if (total > least[end] * kRounding) continue;
        least[end] = total;
        first_of[end] = first;
      }
    }
  }
  int end = size();
  for (auto stage = std::ssize(firsts) - 1; stage >= 0; --stage)
    end = firsts[stage] = best_first[stage][end];
  return firsts;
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
