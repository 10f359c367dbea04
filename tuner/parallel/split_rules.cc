#include "tuner/parallel/split_rules.h"

#include <algorithm>

#include "ops/softmax/cross_entropy.h"

namespace shakedown {
namespace {

constexpr char kSamples = 'n';

// Each part takes its own statistics, and only the gradients of the weights are summed.
void SplitSamples(Labels& labels) {
  std::erase_if(labels.of_slot, [](const auto& entry) {
    return entry.second.size() < 2 && !entry.first.ends_with(kGradSuffix);
  });
  for (auto& [slot, letters] : labels.of_slot) {
    const bool batched = letters.size() > 1;
    std::ranges::fill(letters, kWhole);
    if (batched) letters.front() = kSamples;
  }
}

void SplitClasses(const Op& op, Labels& labels) {
  if (IsLookup(op)) {
    for (const char* slot : {"W", "W@GRAD"}) labels.of_slot[slot].front() = kClasses;
  } else {
    for (const char* slot : {"Logits", "Softmax", "Logits@GRAD"})
      labels.of_slot[slot].back() = kClasses;
  }
}

}  // namespace

SplitRules::SplitRules(const OpView& op, const MeshAxis& axis)
    : op_(op), axis_(axis), labels_(op.def().labels ? op.def().labels(op) : Labels()) {
  if (axis.splits_batch()) {
    if (labels_.mixes_samples) SplitSamples(labels_);
  } else if (IsLookup(op.op()) || (IsCrossEntropy(op.op()) && IsUsualCrossEntropy(op))) {
    const bool split_already = op.attributes().contains("split_ring") && op.Int("split_ring") >= 0;
    if (!split_already) SplitClasses(op.op(), labels_);
  }
}

bool SplitRules::AllowsPadding(char label) const {
  if (axis_.splits_batch()) return false;
  if (label == kClasses || op_.def().keeps_zeros) return true;
  return labels_.linear && std::ranges::all_of(op_.def().inputs, [&](const Slot& slot) {
           return !op_.Has(slot.name) || Has(slot.name, label);
         });
}

bool SplitRules::Allows(char label) const {
  std::vector<int64_t> sizes;
  for (const auto& [slot, letters] : labels_.of_slot) {
    const size_t dimension = letters.find(label);
    for (int i = 0; i < op_.Count(slot) && dimension != std::string::npos; ++i) {
      if (dimension >= op_.Dims(slot, i).size()) return false;
      sizes.push_back(op_.Dims(slot, i)[dimension]);
    }
  }
  if (label == kWhole || sizes.empty()) return false;
  if (std::ranges::all_of(sizes, [&](int64_t size) { return size % axis_.size == 0; })) return true;
  return std::ranges::min(sizes) == std::ranges::max(sizes) && sizes[0] > axis_.size &&
         AllowsPadding(label);
}

bool SplitRules::PassesSums() const {
  // Micro-batches add up their terms first, so that the rest happens once.
  if (axis_.style == AxisStyle::kMicroBatch &&
      (op_.def().collective || op_.op().role == Role::kOptimize)) {
    return false;
  }
  // A sum that is needed whole soon is better sent before it is upcast.
  const bool widens = op_.def().name == "cast" && op_.Type("Out").bytes() > op_.Type("X").bytes();
  return labels_.linear && (axis_.splits_batch() || !widens);
}

char SplitRules::LabelOf(std::string_view slot, Placement placement) const {
  const auto found = labels_.of_slot.find(slot);
  const bool labelled = placement.is_split() && found != labels_.of_slot.end() &&
                        placement.dimension < std::ssize(found->second);
  return labelled ? found->second[placement.dimension] : kWhole;
}

Placement SplitRules::OfInput(std::string_view slot, char label) const {
  if (label == kOnPartialSums) return Placement::Partial();
  const auto found = labels_.of_slot.find(slot);
  if (label == kWhole || found == labels_.of_slot.end()) return {};
  const size_t dimension = found->second.find(label);
  return dimension == std::string::npos ? Placement()
                                        : Placement::Split(static_cast<int>(dimension));
}

Placement SplitRules::OfOutput(std::string_view slot, char label) const {
  const Placement placement = OfInput(slot, label);
  const bool summed = label != kWhole && labels_.of_slot.contains(slot) && !placement.is_split();
  return summed ? Placement::Partial() : placement;
}

}  // namespace shakedown
