// Views a forward program as a chain of blocks, from which pipeline stages and
// activation-checkpointed segments are made. Blocks meet at cut points, the places between two
// layers where the fewest activations are live. In a transformer, each attention and each
// feed-forward layer is a block. The analysis uses only the dataflow and the ops' costs, so it
// knows no model.

#pragma once

#include <vector>

#include <set>

#include "graph/op_view.h"

namespace shakedown {

struct Blocks {
  // Each block's first op.
  std::vector<int> starts;
  // Roughly proportional to each block's time.
  std::vector<double> costs;

  // Also uses cut points with more live activations, if a block would otherwise be too large for
  // one of `wanted` stages.
  static Blocks Of(const Program& forward, int64_t wanted);

  int size() const { return static_cast<int>(starts.size()); }
  // Groups the blocks [begin, end) into at most `count` contiguous ranges, minimizing the cost of
  // the costliest. Returns the first block of each range.
  std::vector<int> Balance(int begin, int end, int64_t count) const;
  // The same for all blocks and exactly `count` ranges. Where one block, such as a loss head, is
  // the costliest by itself, the other ranges are still as even as they can be.
  std::vector<int> Stages(int64_t count) const;
};

// The first op of each of these pipeline stages, or a refusal that says how many there can be.
std::vector<int> FirstOpsOfStages(const Program& forward, int64_t stages);
std::vector<int> FirstOpsOfStages(const Blocks& blocks, int64_t stages);

// Where the blocks of a forward program meet, in terms that later passes keep.
struct BlockBoundaries {
  struct Block {
    int stage = 0;
    // The activations that enter it. Each has a name, and a count of the values that had it before.
    std::vector<std::pair<std::string, int>> inputs;
  };
  std::vector<Block> blocks;
  // The names of the stages' own copies of the activations that enter them.
  std::set<std::string, std::less<>> stage_inputs;
};

// Roughly proportional to the time of a forward op.
double RoughCost(const OpView& op);

// Marks the values that are computed from both a parameter and a feed.
std::vector<bool> Activations(const Program& program);

// For each of these ops, which are in order, the activations that are live just before it.
std::vector<Values> AliveBefore(const Program& forward, const std::vector<int>& ops);

}  // namespace shakedown
