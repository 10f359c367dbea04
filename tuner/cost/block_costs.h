// Prices each kind of block once for a way of sharing a micro-batch among ranks. It parallelizes
// and fuses the small model of DistinctBlocks as a trial would, and plays its ops out on the
// streams.

#pragma once

#include "runtime/kernel.h"
#include "tuner/cost/distinct_blocks.h"
#include "tuner/cost/hardware.h"
#include "tuner/parallel/recompute_choices.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// One pass of one micro-batch through a block.
struct PassCost {
  // Seconds of kernels.
  double matmuls = 0;
  double attention = 0;
  double others = 0;
  // Seconds that the kernels lose to each kind of parallelism's collectives.
  double tensor = 0;
  double context = 0;
  double expert = 0;
  // Seconds that the host takes to launch it all.
  double host = 0;

  void Add(const PassCost& other, double times);
  double compute() const { return matmuls + attention + others; }
  double on_device() const { return compute() + tensor + context + expert; }
};

// Of the parameters that one rank has before ZeRO shards them.
struct ParameterSizes {
  double trained_elements = 0;
  double frozen_bytes = 0;
  double tensors = 0;

  void Add(const ParameterSizes& other, double times);
};

struct BlockCost {
  PassCost forward;
  // The backward pass that starts a gradient, and one that adds to it.
  PassCost first_backward;
  PassCost backward;
  // The seconds of either that a zero-bubble schedule can put off.
  double weight_gradient_seconds = 0;
  // Both are by level of recomputation.
  std::array<PassCost, RecomputeChoices::kLevels> recomputed;
  std::array<double, RecomputeChoices::kLevels> saved_bytes{};
  // All the activations that enter it, and those of them that it is the first to get.
  double crossing_bytes = 0;
  double input_bytes = 0;
  // What its backward pass needs for a moment, beside what was saved.
  double working_bytes = 0;
  ParameterSizes dense;
  ParameterSizes experts;
  double ops = 0;
};

struct BlockCosts {
  std::vector<BlockCost> by_kind;
  // For each element that trains.
  double update_seconds = 0;
  double optimizer_bytes = 0;
  double workspace_bytes = 0;
};

// The keys that the cost of a block depends on, in a strategy of the fewest ranks that has them.
Strategy LayoutOfBlocks(const Strategy& strategy, int64_t batch_size);

// What the pricing needs beside the layout. All must outlive the call.
struct PricingContext {
  const Recipe& recipe;
  const OpRegistry& ops;
  const KernelRegistry& kernels;
  const Hardware& hardware;
  const RunSettings& settings;
};

// Refuses a layout that cannot apply.
BlockCosts PriceBlocks(const DistinctBlocks& blocks, const Strategy& layout,
                       const PricingContext& context);

}  // namespace shakedown
