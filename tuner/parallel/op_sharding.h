// Applies an op's einsum-style sharding rule to one mesh axis. The op runs sharded along one label
// of its rule, or replicated, or on partial values, and that choice gives the placement of each
// input and output. An OpSharding refers to its op view and its axis, which must outlive it.

#pragma once

#include "graph/op_view.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// In place of a label: the op runs on replicated inputs, or on partial values.
constexpr char kReplicatedLabel = '.';
constexpr char kOnPartialSums = '+';
// The label of an embedding's rows and of a cross-entropy's logits, as in Megatron-LM's vocabulary
// parallelism. Such an op must be told which classes its rank has.
constexpr char kClasses = 'v';

class OpSharding {
 public:
  OpSharding(const OpView& op, const AxisSharding& axis);

  const ShardingRule& rule() const { return rule_; }
  bool Allows(char label) const;
  // Whether the op can run on partial values, given that all its inputs are partial.
  bool PassesSums() const;
  // The label along which a tensor in this slot is sharded; kReplicatedLabel if it is not sharded,
  // or if the rule has no label for that dimension.
  char LabelOf(std::string_view slot, Placement placement) const;
  bool Has(std::string_view slot, char label) const { return OfInput(slot, label).is_shard(); }

  Placement OfInput(std::string_view slot, char label) const;
  Placement OfOutput(std::string_view slot, char label) const;

 private:
  bool AllowsPadding(char label) const;

  const OpView& op_;
  const AxisSharding& axis_;
  ShardingRule rule_;
};

// An op that has weights to shard: a contraction or an embedding.
inline bool IsLayer(const Op& op) { return op.Is(Trait::kContraction) || op.Is(Trait::kEmbedding); }

}  // namespace shakedown
