#pragma once

#include "graph/op_view.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// How an op runs along an axis: split along one of its labels, or in one of these two ways.
constexpr char kReplicatedLabel = '.';
constexpr char kOnPartialSums = '+';
// The label of a table's rows and of the scores of a cross-entropy, whose ops must then be told
// which classes their rank has.
constexpr char kClasses = 'v';

// What an op's labels allow along one axis.
class OpSharding {
 public:
  OpSharding(const OpView& op, const AxisSharding& axis);

  const ShardingRule& rule() const { return rule_; }
  bool Allows(char label) const;
  // Whether it can run on partial sums, given that all its inputs are such.
  bool PassesSums() const;
  // The label along which a tensor in this slot is split; kWhole if it is not, or has none there.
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
