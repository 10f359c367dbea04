#pragma once

#include "graph/op_view.h"
#include "tuner/parallel/mesh.h"

namespace shakedown {

// How the ranks of one mesh axis hold a value.
struct Placement {
  enum class Kind {
    kReplicate,
    kShard,    // each has an equal run of `dimension`, padded with zeros at its end
    kPartial,  // each has a term of a sum
  };

  Kind kind = Kind::kReplicate;
  int dimension = 0;

  static Placement Shard(int dimension) { return {Kind::kShard, dimension}; }
  static Placement Partial() { return {Kind::kPartial}; }
  bool is_shard() const { return kind == Kind::kShard; }
  bool is_partial() const { return kind == Kind::kPartial; }

  // NOLINTNEXTLINE(modernize-use-nullptr): it takes the comparison with 0 for one of pointers
  auto operator<=>(const Placement&) const = default;
};

// How an op runs along an axis: split along one of its labels, or in one of these two ways.
constexpr char kReplicatedLabel = '.';
constexpr char kOnPartialSums = '+';
// The label of a table's rows and of the scores of a cross-entropy, whose ops must then be told
// which classes their rank has.
constexpr char kClasses = 'v';

// What an op's labels allow along one axis.
class OpSharding {
 public:
  OpSharding(const OpView& op, const MeshAxis& axis);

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
  const MeshAxis& axis_;
  ShardingRule rule_;
};

inline bool IsLookup(const Op& op) { return op.def->name.starts_with("lookup_table"); }
// A matmul or a lookup.
inline bool IsLayer(const Op& op) { return op.def->precision == Precision::kLow || IsLookup(op); }
inline bool IsCrossEntropy(const Op& op) {
  return op.def->name.starts_with("softmax_with_cross_entropy");
}

}  // namespace shakedown
