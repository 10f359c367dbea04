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

// The label of the sequence in context-parallel attention, and that of the experts.
constexpr char kSequence = 's';
constexpr char kExpertsLabel = 'e';

// The dimensions along which an op runs sharded.
struct Label {
  // For a view that merges or splits the sharded dimension. `outer` then counts all the elements
  // before it.
  static constexpr char kFlat = '*';

  char letter = kReplicatedLabel;
  // As in Placement.
  int64_t outer = 1;

  Label() = default;
  // NOLINTNEXTLINE(*-explicit-*)
  Label(char rule_letter, int64_t blocks = 1) : letter(rule_letter), outer(blocks) {}
  bool operator==(const Label&) const = default;
};

class OpSharding {
 public:
  OpSharding(const OpView& op, const AxisSharding& axis);

  const ShardingRule& rule() const { return rule_; }
  bool Allows(Label label) const;
  // Whether the op can run on partial values, given that all its inputs are partial, except for a
  // pinned one.
  bool PassesSums() const;
  // The slot whose input means something only on the rank that made it, and so must never be
  // resharded. Empty if there is none.
  std::string_view PinnedSlot() const;

  // The label along which a tensor in this slot is sharded; kReplicatedLabel if it is not sharded,
  // or if the rule has no label for that dimension.
  Label LabelOf(std::string_view slot, Placement placement) const;
  bool Has(std::string_view slot, Label label) const { return OfInput(slot, label).is_shard(); }
  Placement OfInput(std::string_view slot, Label label) const;
  Placement OfOutput(std::string_view slot, Label label) const;

 private:
  bool AllowsPadding(Label label) const;

  const OpView& op_;
  const AxisSharding& axis_;
  ShardingRule rule_;
};

// An expert_matmul, or its gradient, on the tokens that expert parallelism has dispatched.
inline bool IsOnDispatchedTokens(const OpView& op) {
  return op.Is(Trait::kExpertMatmul) && op.Int("filled_slots") > 0;
}

// An op that has weights to shard: a contraction or an embedding.
inline bool IsLayer(const Op& op) { return op.Is(Trait::kContraction) || op.Is(Trait::kEmbedding); }

}  // namespace shakedown
