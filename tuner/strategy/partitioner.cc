#include "tuner/strategy/partitioner.h"

#include <algorithm>

#include "graph/rewriter.h"

namespace shakedown {
namespace {

using Kind = Placement::Kind;

constexpr char kWhole = '.';

class Partitioner {
 public:
  Partitioner(const Program& global, const OpRegistry& registry, MeshAxis axis)
      : global_(global),
        axis_(axis),
        rewriter_(registry, global),
        placements_(global.values.size()),
        roles_(global.values.size()) {}

  PartitionedProgram Run(const Placements& seeds) && {
    if (std::ranges::any_of(global_.ops, IsConditional)) {
      Fail(ErrorType::kUnimplemented, "a program with conditional blocks cannot be divided");
    }
    for (const ValueId feed : global_.feeds) {
      const auto seed = seeds.find(global_.name(feed));
      if (seed != seeds.end()) placements_[feed] = seed->second;
      rewriter_.Replace(feed, rewriter_.builder().Feed("", LocalType(feed)));
    }
    const auto divide = [&](const Op& op) {
      Within(Describe(global_, op), [&] { Divide({global_, op}); });
    };
    PartitionedProgram result{rewriter_.Run(divide, [&] { ReplicateResults(); })};
    for (size_t value = 0; value < placements_.size(); ++value) {
      result.placements[global_.values[value].name] = placements_[value];
    }
    std::erase_if(result.placements,
                  [](const auto& entry) { return entry.second.kind == Kind::kReplicated; });
    return result;
  }

 private:
  TensorType LocalType(ValueId value) const {
    TensorType type = global_.type(value);
    if (placements_[value].kind != Kind::kSplit) return type;
    int64_t& size = type.shape.at(placements_[value].dimension);
    Require(size % axis_.size == 0, "dimension {} of {} is {}, which is not divisible by {}",
            placements_[value].dimension, global_.name(value), size, axis_.size);
    size /= axis_.size;
    return type;
  }

  // The all-reduce belongs to the part of the step that made the terms.
  void SumIfPartial(ValueId value) {
    if (placements_[value].kind != Kind::kPartial) return;
    rewriter_.builder().SetRole(roles_[value]);
    Apply("c_allreduce_sum", value, {{"ring_id", axis_.ring_id}});
    placements_[value] = {};
  }

  void Apply(std::string_view type, ValueId value, const Attributes& attributes) {
    rewriter_.Replace(value,
                      rewriter_.builder().Emit(type, {{"X", rewriter_.Mapped(value)}}, attributes));
  }

  void ReplicateResults() {
    Values results = global_.outputs;
    for (const State& state : global_.state) results.push_back(state.last());
    for (const ValueId value : results) {
      SumIfPartial(value);
      if (placements_[value].kind == Kind::kReplicated) continue;
      Fail(ErrorType::kUnimplemented, "{} would end up split", global_.name(value));
    }
  }

  // Where the op's labels put a slot's tensor when the op is split along `label`.
  static Placement Wanted(const Labels& labels, const std::string& slot, char label) {
    const auto found = labels.of_slot.find(slot);
    if (label == kWhole || found == labels.of_slot.end()) return {};
    const size_t dimension = found->second.find(label);
    if (dimension == std::string::npos) return {};
    return {Kind::kSplit, static_cast<int>(dimension)};
  }

  // The label that the op's split inputs are split along, or kWhole if there are none.
  char SplitLabel(const OpView& op, const Labels& labels) const {
    char label = kWhole;
    for (const Slot& slot : op.def().inputs) {
      const auto found = labels.of_slot.find(slot.name);
      for (const ValueId value : op.Operands(slot.name)) {
        if (placements_[value].kind != Kind::kSplit || found == labels.of_slot.end()) continue;
        label = found->second.at(placements_[value].dimension);
      }
    }
    return label;
  }

  void PrepareInputs(const OpView& op, const Labels& labels, char label) {
    for (const Slot& slot : op.def().inputs) {
      for (const ValueId value : op.Operands(slot.name)) {
        if (!slot.shape_only) SumIfPartial(value);
        // A partial sum has the whole shape.
        const Placement has =
            placements_[value].kind == Kind::kPartial ? Placement() : placements_[value];
        if (has == Wanted(labels, slot.name, label)) continue;
        Fail(ErrorType::kUnimplemented,
             "its input {} would have to be {}, which is not supported yet", global_.name(value),
             has.kind == Kind::kSplit ? "gathered" : "split");
      }
    }
  }

  void Divide(const OpView& op) {
    const Labels labels = op.def().labels ? op.def().labels(op) : Labels();
    const bool stays_partial =
        labels.linear && std::ranges::all_of(Flatten(op.op().inputs), [&](ValueId value) {
          return placements_[value].kind == Kind::kPartial;
        });
    const char label = SplitLabel(op, labels);
    if (!stays_partial) PrepareInputs(op, labels, label);

    for (const Slot& slot : op.def().outputs) {
      Placement placement = Wanted(labels, slot.name, label);
      const bool summed = label != kWhole && labels.of_slot.contains(slot.name);
      if (placement.kind != Kind::kSplit && (summed || stays_partial)) placement = {Kind::kPartial};
      for (const ValueId value : op.Operands(slot.name)) {
        if (!slot.shape_only) placements_[value] = placement;
        roles_[value] = op.op().role;
      }
    }
    rewriter_.builder().SetRole(op.op().role);
    rewriter_.Copy(op.op(), label == kWhole ? Attributes() : LocalAttributes(op));
    FinishOutputs(op, labels);
  }

  Attributes LocalAttributes(const OpView& op) const {
    const ValueId first = Flatten(op.op().outputs).front();
    Attributes changes;
    if (!op.def().shape_attribute.empty())
      changes[op.def().shape_attribute] = LocalType(first).shape;
    if (op.def().random) {
      // Each rank then draws its own run of the global tensor's random numbers.
      if (placements_[first] != Placement{Kind::kSplit, 0}) {
        Fail(ErrorType::kUnimplemented, "a random op can be split only along its first dimension");
      }
      changes["split_ring"] = axis_.ring_id;
    }
    return changes;
  }

  void FinishOutputs(const OpView& op, const Labels& labels) {
    for (const Slot& slot : op.def().outputs) {
      for (const ValueId value : op.Operands(slot.name)) {
        if (slot.shape_only) continue;
        if (rewriter_.builder().TypeOf(rewriter_.Mapped(value)) != LocalType(value)) {
          Fail(ErrorType::kUnimplemented, "it does not keep its meaning on a part of its input");
        }
        if (labels.averages && placements_[value].kind == Kind::kPartial) {
          Apply("scale", value, {{"scale", 1 / static_cast<float>(axis_.size)}});
        }
      }
    }
  }

  const Program& global_;
  MeshAxis axis_;
  Rewriter rewriter_;
  // Both by the global program's values.
  std::vector<Placement> placements_;
  std::vector<Role> roles_;
};

}  // namespace

PartitionedProgram Partition(const Program& global, const OpRegistry& registry, MeshAxis axis,
                             const Placements& seeds) {
  if (axis.size == 1) return {global};
  return Partitioner(global, registry, axis).Run(seeds);
}

}  // namespace shakedown
