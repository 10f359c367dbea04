// Chooses the activations of a partitioned step that Rematerialize drops, block by block, from the
// bytes that each block keeps for the backward pass and the cost of computing them again.

#pragma once

#include <array>

#include "tuner/parallel/blocks.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

class RecomputeChoices {
 public:
  // How much of a block is computed again.
  enum Level { kNothing, kCheapOps, kAllButAttention, kEverything, kLevels };

  struct Choice {
    // Both are by block. A block whose input is not kept continues the segment of the one before
    // it.
    std::vector<Level> levels;
    std::vector<bool> keeps_input;
  };

  // The rough cost of some of a block's forward ops.
  struct Work {
    double matmuls = 0;
    double attention = 0;
    double collectives = 0;
    double others = 0;

    void Add(const OpView& op);
    double total() const { return matmuls + attention + collectives + others; }
  };

  struct BlockFacts {
    int stage = 0;
    Values inputs;
    // Of the inputs that enter no earlier block, and of the gradients that wait for the update.
    double input_bytes = 0;
    double gradient_bytes = 0;
    Work forward;
    // By level: what it keeps beside its inputs, and what it computes again.
    std::array<double, kLevels> saved_bytes{};
    std::array<Work, kLevels> recomputed{};
  };

  // The program and the plan must outlive it.
  RecomputeChoices(const Program& step, const BlockBoundaries& boundaries,
                   const ParallelPlan& plan);

  // Complete only if the plan recomputes.
  const std::vector<BlockFacts>& blocks() const { return blocks_; }

  // For any kind but kAuto.
  Choice For(const Recomputation& recomputation) const;

  // Each pipeline rank has a ladder of choices from nothing to `full`, each of which adds what
  // frees the most bytes for its time. This gives the bytes that each rung is expected to free in
  // all.
  std::vector<double> SavingsOf(int rank) const;
  // Takes a rung for each pipeline rank.
  Choice OnRungs(const std::vector<int>& rungs) const;

  // Marks the values that are dropped. Sequence parallelism's all-gathers always are.
  std::vector<bool> Dropped(const Choice& choice) const;

 private:
  struct Rung {
    int block;
    Level level;
    double cost_per_byte;
    double bytes;
  };

  void FindBlocks(const BlockBoundaries& boundaries);
  void FindCheapValues();
  void Measure(Level level);
  void BuildLadders();
  Choice Uniform(Level level) const;
  double PeakOf(const std::vector<int>& firsts, int end) const;
  void CutIntoSegments(int stage, int64_t most, Choice& choice) const;

  const Program& step_;
  const ParallelPlan& plan_;
  // By stage.
  std::vector<int64_t> in_flight_;
  bool last_stage_defers_ = false;
  std::vector<BlockFacts> blocks_;
  // By forward op.
  std::vector<int> block_of_;
  // By value.
  std::vector<bool> activations_;
  std::vector<bool> enters_stage_;
  std::vector<bool> enters_block_;
  std::vector<bool> gathered_;
  std::vector<bool> cheap_;
  // By pipeline rank.
  std::vector<std::vector<Rung>> ladders_;
};

// Searches the ranks' ladders together. `excess` gives the bytes by which some ranks are over their
// limit when all are on those rungs, and the savings say which rung to try next. If one rank fits
// on no rung, it gets its last and the search ends.
std::vector<int> LowestRungsThatFit(
    const std::vector<std::vector<double>>& savings,
    const std::function<Ints(const std::vector<int>& rungs, const std::vector<int>& ranks)>&
        excess);

// Such as "recomputes cheap ops in 20 and everything in 4 of 66 blocks"; empty for nothing.
std::string Describe(const RecomputeChoices::Choice& choice);

}  // namespace shakedown
