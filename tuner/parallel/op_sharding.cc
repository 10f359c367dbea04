#include "tuner/parallel/op_sharding.h"

#include <algorithm>

#include "ops/softmax/cross_entropy.h"

namespace shakedown {
namespace {

constexpr char kSamples = 'n';

// For batch norm: each shard of the batch takes its own statistics, and only the gradients of the
// weights are summed.
void ShardSamples(const OpDef& def, ShardingRule& rule) {
  const bool is_backward = !def.gradient;
  std::erase_if(rule.of_slot, [&](const auto& entry) {
    return entry.second.size() < 2 && !(is_backward && FindSlot(def.outputs, entry.first) >= 0);
  });
  for (auto& [slot, letters] : rule.of_slot) {
    const bool batched = letters.size() > 1;
    std::ranges::fill(letters, kReplicatedLabel);
    if (batched) letters.front() = kSamples;
  }
}

void ShardClasses(const Op& op, ShardingRule& rule) {
  if (op.Is(Trait::kEmbedding)) {
    for (const char* slot : {"W", "W@GRAD"}) rule.of_slot[slot].front() = kClasses;
  } else {
    for (const char* slot : {"Logits", "Softmax", "Logits@GRAD"})
      rule.of_slot[slot].back() = kClasses;
  }
}

// Each rank gives the results for its own queries. ExpandContextAttention adds the communication.
ShardingRule SequenceRule(const OpView& attention) {
  ShardingRule rule{{{"LogSumExp", "..s"}, {"Scores@GRAD", "..s."}}};
  for (const char* slot : {"Q", "K", "V", "Out"})
    rule.of_slot[slot] = rule.of_slot[GradName(slot)] = ".s..";
  if (attention.Has("Mask") && attention.Dims("Mask")[2] > 1) rule.of_slot["Mask"] = "..s.";
  return rule;
}

// The shard of a tensor that takes a part of each of `blocks` equal runs of its elements.
Placement ShardOfBlocks(const Shape& shape, int64_t blocks, int64_t pieces) {
  for (int dimension = 0; dimension < std::ssize(shape); ++dimension) {
    const int64_t before = Elements(shape, 0, dimension);
    if (blocks % before == 0 && shape[dimension] % (blocks / before * pieces) == 0)
      return Placement::Shard(dimension, blocks / before);
  }
  return {};
}

}  // namespace

OpSharding::OpSharding(const OpView& op, const AxisSharding& axis)
    : op_(op), axis_(axis), rule_(op.def().sharding ? op.def().sharding(op) : ShardingRule()) {
  if (axis.shards_batch()) {
    if (rule_.mixes_samples) ShardSamples(op.def(), rule_);
  } else if (axis.kind == AxisSharding::Kind::kContext) {
    if (op.Is(Trait::kAttention)) rule_ = SequenceRule(op);
  } else if (axis.kind == AxisSharding::Kind::kExperts) {
    if (IsOnDispatchedTokens(op)) rule_ = {{{"W", "e.."}, {"W@GRAD", "e.."}}};
  } else if (op.Is(Trait::kEmbedding) || (op.Is(Trait::kCrossEntropy) && IsUsualCrossEntropy(op))) {
    const bool is_sharded = op.attributes().contains("split_ring") && op.Int("split_ring") >= 0;
    if (!is_sharded) ShardClasses(op.op(), rule_);
  }
}

bool OpSharding::AllowsPadding(Label label) const {
  if (!axis_.shards_weights() || label.outer > 1) return false;
  if (label == kClasses || op_.def().keeps_zeros) return true;
  return rule_.linear && std::ranges::all_of(op_.def().inputs, [&](const Slot& slot) {
           return !op_.Has(slot.name) || Has(slot.name, label);
         });
}

bool OpSharding::Allows(Label label) const {
  if (label.letter == Label::kFlat) return Has("X", label) && Has("Out", label);
  // These find their place in the global tensor from the rank alone.
  const bool needs_one_run =
      op_.Is(Trait::kAttention) || (label.letter == kClasses && axis_.shards_weights());
  if (label.outer > 1 && needs_one_run) return false;
  std::vector<int64_t> sizes;
  for (const auto& [slot, letters] : rule_.of_slot) {
    const size_t dimension = letters.find(label.letter);
    for (int i = 0; i < op_.Count(slot) && dimension != std::string::npos; ++i) {
      if (dimension >= op_.Dims(slot, i).size()) return false;
      sizes.push_back(op_.Dims(slot, i)[dimension]);
    }
  }
  if (label == kReplicatedLabel || sizes.empty()) return false;
  if (std::ranges::all_of(sizes,
                          [&](int64_t size) { return size % (label.outer * axis_.pieces()) == 0; }))
    return true;
  return std::ranges::min(sizes) == std::ranges::max(sizes) && sizes[0] > axis_.size &&
         AllowsPadding(label);
}

bool OpSharding::PassesSums() const {
  // Micro-batches accumulate first, so that the rest happens once.
  if (axis_.accumulates() && (op_.Is(Trait::kCollective) || op_.op().role == Role::kOptimize)) {
    return false;
  }
  // A partial value that must soon be reduced is cheaper to reduce before it is upcast.
  const bool upcasts = op_.Is(Trait::kCast) && op_.Type("Out").bytes() > op_.Type("X").bytes();
  return rule_.linear && (!axis_.shards_weights() || !upcasts);
}

std::string_view OpSharding::PinnedSlot() const {
  if (op_.Is(Trait::kTokenExchange)) return FindSlot(op_.def().inputs, "Slots") >= 0 ? "Slots" : "";
  // Ranks that share the same experts may pool their tokens.
  return IsOnDispatchedTokens(op_) && !axis_.shards_weights() ? "Experts" : "";
}

Label OpSharding::LabelOf(std::string_view slot, Placement placement) const {
  const auto found = rule_.of_slot.find(slot);
  const bool labelled = placement.is_shard() && found != rule_.of_slot.end() &&
                        placement.dimension < std::ssize(found->second);
  if (!labelled) return {};
  const char letter = found->second[placement.dimension];
  if (op_.def().view && (letter == kReplicatedLabel || placement.outer > 1)) {
    // A padded dimension has no equal runs.
    if (op_.Dims(slot)[placement.dimension] % axis_.size != 0) return {};
    return {Label::kFlat, Elements(op_.Dims(slot), 0, placement.dimension) * placement.outer};
  }
  return letter == kReplicatedLabel ? Label() : Label(letter, placement.outer);
}

Placement OpSharding::OfInput(std::string_view slot, Label label) const {
  if (label == kOnPartialSums) return slot == PinnedSlot() ? Placement() : Placement::Partial();
  const auto found = rule_.of_slot.find(slot);
  if (label == kReplicatedLabel || found == rule_.of_slot.end()) return {};
  if (label.letter == Label::kFlat)
    return ShardOfBlocks(op_.Dims(slot), label.outer, axis_.pieces());
  const size_t dimension = found->second.find(label.letter);
  return dimension == std::string::npos
             ? Placement()
             : Placement::Shard(static_cast<int>(dimension), label.outer);
}

Placement OpSharding::OfOutput(std::string_view slot, Label label) const {
  const Placement placement = OfInput(slot, label);
  const bool summed =
      label != kReplicatedLabel && rule_.of_slot.contains(slot) && !placement.is_shard();
  return summed ? Placement::Partial() : placement;
}

}  // namespace shakedown
