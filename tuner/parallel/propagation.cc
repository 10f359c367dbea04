#include "tuner/parallel/propagation.h"

#include <algorithm>
#include <optional>
#include <unordered_map>

#include "graph/passes/use_def.h"
#include "tuner/parallel/blocks.h"
#include "tuner/parallel/interim_ops.h"

namespace shakedown {
namespace {

// Calls visit(slot, value) for each tensor in these slots.
template <typename Visit>
void ForEachTensor(const std::vector<Slot>& slots, const std::vector<Values>& values,
                   const Visit& visit) {
  for (size_t i = 0; i < slots.size(); ++i) {
    for (const ValueId value : values[i]) visit(slots[i], value);
  }
}

// Whether the op only rearranges or casts its one input.
bool IsReshaping(const Op& op) {
  return op.def->view || op.Is(Trait::kCast) || op.Is(Trait::kTranspose) ||
         op.Is(Trait::kParameterUse);
}

class Propagation {
 public:
  Propagation(const Program& program, const AxisSharding& axis)
      : program_(program),
        axis_(axis),
        plan_{std::vector<Label>(program.ops.size()),
              std::vector<Placement>(program.values.size())},
        open_(program.values.size()),
        is_weight_(program.values.size()),
        waiting_op_(program.values.size(), -1),
        preferred_(program.values.size()),
        layers_reading_(program.values.size()),
        chains_(program) {
    for (const Op& op : program.ops) {
      for (const ValueId input :
           op.role == Role::kForward && IsLayer(op) ? AllInputs(op) : Values())
        ++layers_reading_[input];
    }
  }

  AxisPlan Run() && {
    for (const auto& [name, placement] : axis_.annotations) {
      if (program_.Find(name) == kNoValue)
        Fail(ErrorType::kNotFound, "the axis {} annotates {}, which the program does not have",
             axis_.name, name);
    }
    for (const ValueId feed : program_.feeds)
      plan_.placements[feed] = AnnotationOf(feed).value_or(Placement());
    for (const State& state : program_.state) {
      if (state.in == kNoValue) continue;
      open_[state.in] = is_weight_[state.in] = axis_.shards_weights();
      if (const std::optional<Placement> annotation = AnnotationOf(state.in)) {
        open_[state.in] = false;
        plan_.placements[state.in] = *annotation;
      }
    }
    if (axis_.kind == AxisSharding::Kind::kContext) FindSequences();
    bool in_backward = false;
    for (int index = 0; index < std::ssize(program_.ops); ++index) {
      const Op& op = program_.ops[index];
      if (op.role != Role::kForward && !std::exchange(in_backward, true)) FindPreferredPlacements();
      Visit(index);
    }
    for (ValueId value = 0; value < std::ssize(open_); ++value) Decide(value, {});
    return std::move(plan_);
  }

 private:
  std::optional<Placement> AnnotationOf(ValueId value) const {
    const auto found = axis_.annotations.find(program_.name(value));
    if (found == axis_.annotations.end()) return std::nullopt;
    const Placement placement = found->second;
    const TensorType& type = program_.type(value);
    Require(!placement.is_partial(), "{} cannot be annotated as a partial sum", found->first);
    Require(
        !placement.is_shard() || (placement.dimension >= 0 && placement.dimension < type.rank() &&
                                  type.shape[placement.dimension] % axis_.size == 0),
        "dimension {} of {}, which is {}, does not divide over the {} ranks of the axis {}",
        placement.dimension, found->first, ToString(type), axis_.size, axis_.name);
    return placement;
  }

  // Follows the sequence back from attention, through the activations that lead to it.
  void FindSequences() {
    const std::vector<bool> activations = Activations(program_);
    std::vector<Placement> needed(program_.values.size());
    for (auto index = static_cast<int>(program_.ops.size()) - 1; index >= 0; --index) {
      const Op& op = program_.ops[index];
      if (op.role != Role::kForward || IsConditional(op)) continue;
      const OpView view(program_, op);
      const OpSharding rules(view, axis_);
      Label label = op.Is(Trait::kAttention) ? kSequence : kReplicatedLabel;
      ForEachTensor(op.def->outputs, op.outputs, [&](const Slot& slot, ValueId value) {
        if (label == kReplicatedLabel) label = rules.LabelOf(slot.name, needed[value]);
      });
      if (!rules.Allows(label)) continue;
      sequence_labels_[index] = label;
      ForEachTensor(op.def->inputs, op.inputs, [&](const Slot& slot, ValueId value) {
        if (activations[value] && !needed[value].is_shard())
          needed[value] = rules.OfInput(slot.name, label);
      });
    }
  }

  void Visit(int index) {
    const Op& op = program_.ops[index];
    for (const ValueId input : AllInputs(op)) CatchUp(input);
    if (op.role == Role::kForward && IsReshaping(op) && is_weight_[op.inputs[0][0]]) {
      const ValueId output = op.outputs[0][0];
      is_weight_[output] = true;
      if (open_[op.inputs[0][0]]) {
        open_[output] = true;
        waiting_op_[output] = index;
        return;
      }
    }
    if (!IsConditional(op)) return Settle(index, Choose(index));
    for (const ValueId input : AllInputs(op)) Decide(input, {});
  }

  // Settles a reshaping of a variable that has been placed since, through another use.
  void CatchUp(ValueId value) {
    if (!open_[value] || waiting_op_[value] < 0) return;
    const ValueId input = program_.ops[waiting_op_[value]].inputs[0][0];
    CatchUp(input);
    if (!open_[input]) Settle(waiting_op_[value], Choose(waiting_op_[value]));
  }

  void Decide(ValueId value, Placement wanted) {
    CatchUp(value);
    if (!open_[value]) return;
    if (waiting_op_[value] < 0) {
      open_[value] = false;
      // A checkpoint takes only plain shards.
      plan_.placements[value] = wanted.outer > 1 ? Placement() : wanted;
      return;
    }
    const OpView op(program_, program_.ops[waiting_op_[value]]);
    const OpSharding rules(op, axis_);
    const Label label = rules.LabelOf("Out", wanted);
    Settle(waiting_op_[value], rules.Allows(label) ? label : Label());
  }

  void Settle(int index, Label label) {
    const Op& op = program_.ops[index];
    const OpView view(program_, op);
    const OpSharding rules(view, axis_);
    plan_.labels[index] = label;
    ForEachTensor(op.def->inputs, op.inputs, [&](const Slot& slot, ValueId value) {
      Decide(value, rules.OfInput(slot.name, label));
    });
    ForEachTensor(op.def->outputs, op.outputs, [&](const Slot& slot, ValueId value) {
      open_[value] = false;
      if (slot.shape_only) return;
      plan_.placements[value] =
          AnnotationOf(value).value_or(Kept(op, value, rules.OfOutput(slot.name, label)));
    });
  }

  // In 2D, 2.5D and 3D, a layer's partial result is reduce-scattered and not all-reduced. So is the
  // partial gradient of any value that is sharded.
  Placement Kept(const Op& op, ValueId value, Placement made) const {
    const Shape& shape = program_.type(value).shape;
    if (!made.is_partial() || axis_.shards_batch() || shape.empty()) return made;
    Placement better = program_.values[value].gradient_of.empty() ? Placement() : preferred_[value];
    if (op.role == Role::kForward && IsLayer(op) && axis_.weights &&
        axis_.weights->scatter_dimension)
      better =
          Placement::Shard(NormalizeAxis(*axis_.weights->scatter_dimension, std::ssize(shape)));
    if (op.role == Role::kForward && IsLayer(op) && IsSequenceParallel()) better = AlongTokens(op);
    return better.is_shard() && shape[better.dimension] % (better.outer * axis_.pieces()) == 0
               ? better
               : made;
  }

  bool IsSequenceParallel() const {
    return axis_.weights && axis_.weights->sequence_parallel_samples;
  }

  // Sharding whole samples, where they divide, spares the collectives their transposes.
  Placement AlongTokens(const Op& layer) const {
    const OpView view(program_, layer);
    const OpSharding rules(view, axis_);
    const std::string& out = layer.def->outputs[0].name;
    const Shape& shape = view.Dims(out);
    const int64_t samples = *axis_.weights->sequence_parallel_samples;
    const bool is_flattened =
        samples % axis_.size != 0 && shape[0] % (samples * axis_.size) == 0 && shape.size() == 2;
    if (is_flattened) return Placement::Shard(0, samples);
    for (int dimension = 0; dimension < std::ssize(shape); ++dimension) {
      const Label label = rules.LabelOf(out, Placement::Shard(dimension));
      bool of_tokens = label != kReplicatedLabel && shape[dimension] % axis_.size == 0;
      ForEachTensor(layer.def->inputs, layer.inputs, [&](const Slot& slot, ValueId value) {
        of_tokens = of_tokens && !(is_weight_[value] && rules.Has(slot.name, label));
      });
      if (of_tokens) return Placement::Shard(dimension);
    }
    return {};
  }

  // Whether a layer's result goes straight to an op that needs all its features, as a router's
  // does.
  bool FeedsWholeRows(const Op& layer) const {
    const Op* op = &layer;
    ValueId value = kNoValue;
    do {
      value = op->outputs[0][0];
      if (chains_.Users(value).empty()) return false;
      op = chains_.Users(value).front();
    } while (op->Is(Trait::kCast));
    const OpView user(program_, *op);
    if (op->def->view || op->Is(Trait::kDataMovement) || !user.Has("X") ||
        user.Operand("X") != value)
      return false;
    return OpSharding(user, axis_).LabelOf("X", Placement::Shard(user.Rank("X") - 1)) ==
           kReplicatedLabel;
  }

  // A gradient is best placed as the value that it is the gradient of.
  void FindPreferredPlacements() {
    std::unordered_map<std::string, Placement> forward;
    for (const Op& op : program_.ops) {
      for (const ValueId value : op.role == Role::kForward ? Flatten(op.outputs) : Values()) {
        Decide(value, {});
        forward[program_.name(value)] = plan_.placements[value];
      }
    }
    for (auto op = program_.ops.rbegin(); op != program_.ops.rend(); ++op) {
      if (op->role != Role::kBackward) continue;
      for (const ValueId value : Flatten(op->outputs)) {
        const auto found = forward.find(program_.values[value].gradient_of);
        if (found != forward.end()) preferred_[value] = found->second;
      }
      if (!IsReshaping(*op) && !op->Is(Trait::kAddN)) continue;
      const OpView view(program_, *op);
      const OpSharding rules(view, axis_);
      const Label label = rules.LabelOf("Out", preferred_[op->outputs[0][0]]);
      for (const ValueId input : op->inputs[0]) preferred_[input] = rules.OfInput("X", label);
    }
  }

  // Chooses column- or row-parallel, for a layer whose weight has no placement yet.
  char ByStyle(const OpView& op, const OpSharding& rules, const std::string& weight) const {
    if (!axis_.weights) return kReplicatedLabel;
    const WeightSharding& style = *axis_.weights;
    const std::vector<Slot>& inputs = op.def().inputs;
    const std::string& other = inputs[0].name == weight ? inputs[1].name : inputs[0].name;
    char rows = kReplicatedLabel;
    char columns = kReplicatedLabel;
    for (const char label : rules.rule().of_slot.at(weight)) {
      if (!rules.Allows(label)) continue;
      if (!rules.Has(op.def().outputs[0].name, label)) {
        rows = rows == kReplicatedLabel ? label : rows;
      } else if (!rules.Has(other, label) && columns == kReplicatedLabel) {
        columns = label;
      }
    }
    if (op.Is(Trait::kEmbedding)) return style.starts_with_rows ? columns : rows;
    const Placement arrives = plan_.placements[op.Operand(other)];
    const bool has_own_tokens =
        IsSequenceParallel() && arrives.is_shard() && rules.LabelOf(other, arrives) != rows;
    if (has_own_tokens && FeedsWholeRows(op.op())) return kReplicatedLabel;
    // Column-parallel matmuls share one all-gather of their input, whereas row-parallel ones would
    // each need a reduction.
    if (style.columns_for_shared_input && layers_reading_[op.Operand(other)] > 1) return columns;
    const bool by_rows =
        arrives.is_shard() ? rules.LabelOf(other, arrives) == rows : style.starts_with_rows;
    return by_rows && rows != kReplicatedLabel && style.pairs_columns_with_rows ? rows : columns;
  }

  // The bytes of the sharded inputs that this label would have to reshard.
  int64_t BytesToMove(const Op& op, const OpSharding& rules, Label label) const {
    int64_t bytes = 0;
    ForEachTensor(op.def->inputs, op.inputs, [&](const Slot& slot, ValueId value) {
      const Placement has = plan_.placements[value];
      if (has.is_shard() && !slot.shape_only && has != rules.OfInput(slot.name, label)) {
        bytes += program_.type(value).bytes();
      }
    });
    return bytes;
  }

  // The label of an op that has no choice.
  std::optional<Label> Forced(const OpView& op, const OpSharding& rules) const {
    const auto label_of = [&](std::string_view slot) {
      return rules.LabelOf(slot, plan_.placements[op.Operand(slot)]);
    };
    if (op.Is(Trait::kParameterGradient)) return label_of("X");
    if (axis_.kind == AxisSharding::Kind::kContext && op.Is(Trait::kAttention)) return kSequence;
    if (axis_.kind == AxisSharding::Kind::kExperts && IsOnDispatchedTokens(op))
      return kExpertsLabel;
    const std::string_view pinned = rules.PinnedSlot();
    if (!pinned.empty() && plan_.placements[op.Operand(pinned)].is_shard()) return label_of(pinned);
    return std::nullopt;
  }

  Label Choose(int index) const {
    const Op& op = program_.ops[index];
    const OpView view(program_, op);
    const OpSharding rules(view, axis_);
    if (const std::optional<Label> forced = Forced(view, rules)) return *forced;
    const std::string_view pinned = rules.PinnedSlot();
    const auto allows = [&](Label label) {
      return rules.Allows(label) && !rules.Has(pinned, label);
    };

    const bool matmul = IsLayer(op);
    std::vector<Label> offered;
    Label of_weight;
    ForEachTensor(op.def->inputs, op.inputs, [&](const Slot& slot, ValueId value) {
      const Label label = rules.LabelOf(slot.name, plan_.placements[value]);
      if (allows(label)) offered.push_back(label);
      if (!matmul || !is_weight_[value] || slot.shape_only || of_weight != kReplicatedLabel) return;
      of_weight = open_[value]    ? Label(ByStyle(view, rules, slot.name))
                  : allows(label) ? label
                                  : Label();
    });
    if (of_weight != kReplicatedLabel) return of_weight;

    const Values inputs = DataInputs(op);
    const auto partial = std::ranges::count_if(
        inputs, [&](ValueId value) { return plan_.placements[value].is_partial(); });
    if (partial > 0 && partial + view.Count(pinned) == std::ssize(inputs) && offered.empty() &&
        rules.PassesSums())
      return kOnPartialSums;

    const Values outputs = op.outputs.empty() ? Values() : op.outputs[0];
    const Label preferred =
        outputs.empty() ? Label() : rules.LabelOf(op.def->outputs[0].name, preferred_[outputs[0]]);
    if (allows(preferred) &&
        (offered.empty() ? partial > 0 : matmul && std::ranges::count(offered, preferred) > 0)) {
      return preferred;
    }
    if (const auto sequence = sequence_labels_.find(index);
        offered.empty() && sequence != sequence_labels_.end() && allows(sequence->second))
      return sequence->second;
    if (offered.empty()) return kReplicatedLabel;
    return std::ranges::min(offered, {},
                            [&](Label label) { return BytesToMove(op, rules, label); });
  }

  const Program& program_;
  const AxisSharding& axis_;
  AxisPlan plan_;
  // The rest is by value. A variable, or a reshaping of one, is open until it has been placed.
  std::vector<bool> open_;
  std::vector<bool> is_weight_;
  // The reshaping that makes an open value.
  std::vector<int> waiting_op_;
  std::vector<Placement> preferred_;
  std::vector<int> layers_reading_;
  UseDef chains_;
  // By op, under context parallelism: the label of the sequence, where attention needs it sharded.
  std::map<int, Label> sequence_labels_;
};

}  // namespace

AxisPlan Propagate(const Program& program, const AxisSharding& axis) {
  return Propagation(program, axis).Run();
}

}  // namespace shakedown
