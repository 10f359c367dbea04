#include "tuner/parallel/partitioner.h"

#include <algorithm>
#include <unordered_map>

#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"
#include "graph/passes/use_def.h"
#include "ops/common/broadcast.h"
#include "runtime/region.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/propagation.h"
#include "tuner/parallel/reshard.h"

namespace shakedown {
namespace {

// Marks the values that follow from the data and constants alone, such as a count of labels.
std::vector<bool> FromDataAlone(const Program& program) {
  Values others;
  for (const State& state : program.state) {
    if (state.in != kNoValue && (state.is_parameter || state.out != kNoValue))
      others.push_back(state.in);
  }
  for (const Op& op : program.ops) {
    if (op.role != Role::kForward || IsConditional(op))
      std::ranges::copy(Flatten(op.outputs), std::back_inserter(others));
  }
  std::vector<bool> alone = Downstream(program, others);
  alone.flip();
  return alone;
}

// Drops the ops on data alone whose results nothing reads.
Program WithoutUnreadData(const Program& program) {
  const std::vector<bool> alone = FromDataAlone(program);
  Values roots = program.outputs;
  for (ValueId value = 0; value < std::ssize(alone); ++value) {
    if (!alone[value]) roots.push_back(value);
  }
  for (const State& state : program.state) roots.push_back(state.last());
  return Subprogram(program, NeededOps(program, roots), program.outputs);
}

class Partitioner {
 public:
  Partitioner(const Program& program, const OpRegistry& registry, const AxisSharding& axis,
              AxisPlan plan)
      : source_(program),
        axis_(axis),
        plan_(std::move(plan)),
        rewriter_(registry, program,
                  {.state_type = [this](ValueId value) { return LocalType(value); }}),
        builder_(rewriter_.builder()),
        chains_(program),
        needs_all_micro_batches_(program.values.size()),
        from_data_alone_(accumulates() ? FromDataAlone(program) : std::vector<bool>()) {}

  Program Run(ShardingSpecs& shardings) && {
    for (const ValueId feed : source_.feeds) Feed(feed);
    Program result = rewriter_.Run(
        [&](const Op& op) {
          try {
            PartitionOp(op);
          } catch (...) {
            throw CurrentError().In(Describe(source_, op));
          }
        },
        [&] { Finish(); });
    Record(shardings);
    return recomputed_for_all_ ? WithoutUnreadData(result) : result;
  }

 private:
  bool accumulates() const { return axis_.accumulates(); }

  TensorType LocalType(ValueId value, Placement placement) const {
    TensorType type = source_.type(value);
    if (placement.is_shard())
      type.shape[placement.dimension] = ShardOf(axis_, type.shape, placement).size;
    return type;
  }
  TensorType LocalType(ValueId value) const { return LocalType(value, plan_.placements[value]); }

  // Whether a rank reads all of an input and takes its shard itself, as it does each micro-batch.
  bool ShardsAfterReading(ValueId feed) const {
    return plan_.placements[feed].is_shard() && !axis_.LoaderShards(plan_.placements[feed]);
  }

  void Feed(ValueId feed) {
    const Placement placement = plan_.placements[feed];
    if (!ShardsAfterReading(feed))
      return rewriter_.Replace(feed, builder_.Feed("", LocalType(feed)));
    const ValueId all = builder_.Feed(source_.name(feed), source_.type(feed));
    for_all_micro_batches_[feed] = all;
    rewriter_.Alias(feed, builder_.Name(Reshard(all, source_.type(feed).shape, {}, placement),
                                        source_.name(feed) + "@shard"));
  }

  // `global` is the shape before this axis shards it.
  ValueId Reshard(ValueId value, const Shape& global, Placement from, Placement to) {
    return EmitReshard(builder_, axis_, value, global, from, to);
  }

  // Users in one stage share a reshard. On a 2D grid backward gathers again, as SUMMA does.
  using Key = std::tuple<ValueId, Placement, int, Role>;
  Key KeyOf(ValueId value, Placement placement, const Op& user) const {
    return {value, placement, user.stage,
            axis_.weights && axis_.weights->gathers_again_in_backward ? user.role : Role::kForward};
  }

  // The replicated value, if it or the base of its view is already all-gathered or all-reduced.
  ValueId ReplicaAtHand(ValueId value, const Op& user) {
    if (const auto found = resharded_.find(KeyOf(value, {}, user)); found != resharded_.end())
      return found->second;
    const Op* const producer = chains_.Producer(value);
    if (producer == nullptr || !producer->def->view || producer->Is(Trait::kMicroBatchSum))
      return kNoValue;
    const ValueId viewed = ReplicaAtHand(producer->inputs[0][0], user);
    return viewed == kNoValue ? kNoValue : Reshaped(builder_, viewed, source_.type(value).shape);
  }

  // Computes a value for all micro-batches at once. A rank has their data from the start, so a
  // value that depends on the data alone need not wait for the last micro-batch. That is how the
  // first one knows the batch's count of labels.
  ValueId ForAllMicroBatches(ValueId value) {
    if (plan_.placements[value] == Placement()) return rewriter_.Mapped(value);
    if (!for_all_micro_batches_.contains(value)) {
      const Op& op = *chains_.Producer(value);
      const Arguments inputs = rewriter_.InputsOf(op, [&](const Slot& slot, ValueId input) {
        return slot.shape_only ? OfType(input, {}) : ForAllMicroBatches(input);
      });
      builder_.Follow(op);
      const Values results = rewriter_.Clone(op, inputs);
      for (size_t i = 0; const ValueId output : Flatten(op.outputs)) {
        for_all_micro_batches_[output] =
            builder_.Name(results.at(i++), source_.name(output) + "@replicated");
      }
      recomputed_for_all_ = true;
    }
    return for_all_micro_batches_[value];
  }

  ValueId Resharded(ValueId value, Placement wanted, const Op& user) {
    const Placement has = plan_.placements[value];
    if (has == wanted) return rewriter_.Mapped(value);
    if (accumulates() && from_data_alone_[value] && wanted == Placement()) {
      const ValueId global = ForAllMicroBatches(value);
      builder_.Follow(user);
      return global;
    }
    const Key key = KeyOf(value, wanted, user);
    if (const auto found = resharded_.find(key); found != resharded_.end()) return found->second;
    // A partial value accumulates in the phase of the step that computes it.
    if (has.is_partial() && accumulates()) builder_.Follow(*chains_.Producer(value));
    const Shape& shape = source_.type(value).shape;
    const ValueId global = ReplicaAtHand(value, user);
    const ValueId result = global != kNoValue
                               ? Reshard(global, shape, {}, wanted)
                               : Reshard(rewriter_.Mapped(value), shape, has, wanted);
    builder_.Follow(user);
    if (result != global)
      builder_.Name(result, source_.name(value) + (wanted.is_shard() ? "@shard" : "@replicated"));
    return resharded_[key] = result;
  }

  ValueId OfType(ValueId value, Placement wanted) {
    const TensorType type = LocalType(value, wanted);
    if (type == LocalType(value)) return rewriter_.Mapped(value);
    return builder_.Emit("fill_constant", {}, {{"shape", type.shape}, {"dtype", Code(type.dtype)}});
  }

  void PartitionOp(const Op& op) {
    const Label label = plan_.labels[&op - source_.ops.data()];
    if (IsConditional(op)) return CopyBlock(op);
    const OpView view(source_, op);
    const OpSharding rules(view, axis_);
    if (accumulates()) CheckAccumulationOrder(op, label);
    if (op.Is(Trait::kParameterGradient) &&
        plan_.placements[view.Operand("Out@GRAD")].is_partial() && label == kReplicatedLabel) {
      Ints group_ids = view.IntList("groups");
      group_ids.push_back(axis_.group_id);
      return rewriter_.Copy(op, rewriter_.InputsOf(op), {{"groups", group_ids}});
    }

    if (axis_.kind == AxisSharding::Kind::kExperts && IsOnDispatchedTokens(view) &&
        plan_.placements[view.Operand("W")] != Placement::Shard(0)) {
      Fail(ErrorType::kUnimplemented,
           "ep needs the experts' weights to be a parameter that nothing else shards");
    }

    const Values results = Apply(view, rules, label, InputsFor(view, rules, label));
    auto result = results.begin();
    for (size_t slot = 0; slot < op.outputs.size(); ++slot) {
      for (const ValueId output : op.outputs[slot]) {
        if (result == results.end()) return;
        const Slot& kind = op.def->outputs[slot];
        if (kind.shape_only) {
          rewriter_.Replace(output, *result++);
        } else {
          Keep(output, *result++, rules.OfOutput(kind.name, label), rules.rule().averages);
        }
      }
    }
  }

  void CopyBlock(const Op& op) {
    for (const ValueId input : AllInputs(op)) {
      if (plan_.placements[input] == Placement()) continue;
      Fail(ErrorType::kUnimplemented, "a conditional block cannot read {}, which is sharded",
           source_.name(input));
    }
    rewriter_.Copy(op);
  }

  // An accumulated value is complete only after the last micro-batch.
  void CheckAccumulationOrder(const Op& op, Label label) {
    const bool late = std::ranges::any_of(DataInputs(op), [&](ValueId input) {
      return needs_all_micro_batches_[input] ||
             (plan_.placements[input].is_partial() && label != kOnPartialSums &&
              !from_data_alone_[input]);
    });
    if (late && label != kReplicatedLabel) {
      Fail(ErrorType::kUnimplemented,
           "it needs a sum over the whole batch, so micro_batch cannot apply");
    }
    for (const ValueId output : Flatten(op.outputs)) needs_all_micro_batches_[output] = late;
  }

  Arguments InputsFor(const OpView& op, const OpSharding& rules, Label label) {
    if (op.Is(Trait::kAddN) && label != kOnPartialSums && !accumulates())
      return AddendsFor(op, rules.OfInput("X", label));
    return rewriter_.InputsOf(op.op(), [&](const Slot& slot, ValueId value) {
      const Placement wanted = rules.OfInput(slot.name, label);
      return slot.shape_only ? OfType(value, wanted) : Resharded(value, wanted, op.op());
    });
  }

  // The partial addends are added first, so that they need only one collective.
  Arguments AddendsFor(const OpView& op, Placement wanted) {
    Values addends;
    Values partial;
    for (const ValueId addend : op.Operands("X")) {
      if (plan_.placements[addend].is_partial()) {
        partial.push_back(rewriter_.Mapped(addend));
      } else {
        addends.push_back(Resharded(addend, wanted, op.op()));
      }
    }
    if (!partial.empty()) {
      const ValueId total =
          partial.size() == 1 ? partial[0] : builder_.Emit("sum", {{"X", partial}});
      addends.push_back(Reshard(total, op.Dims("X"), Placement::Partial(), wanted));
    }
    return {{"X", addends}};
  }

  Values Apply(const OpView& op, const OpSharding& rules, Label label, Arguments inputs) {
    if (accumulates() && label == kReplicatedLabel && op.attributes().contains("once") &&
        from_data_alone_[op.Operand("X")])
      return rewriter_.Clone(op.op(), inputs, {{"once", true}});
    if (label == kReplicatedLabel || label == kOnPartialSums)
      return rewriter_.Clone(op.op(), inputs);
    const std::string& first = op.def().outputs[0].name;
    const auto local_shape = [&] {
      return LocalType(op.Operand(first), rules.OfOutput(first, label)).shape;
    };
    // Dimensions that have become 1 could change what a squeeze does.
    if (op.def().view && op.Dims("X") != op.Dims(first)) {
      return {builder_.Emit("reshape2", {inputs[0]}, {{"shape", local_shape()}})};
    }
    Attributes changes;
    if (axis_.kind == AxisSharding::Kind::kExperts && op.Is(Trait::kParameterGradient))
      changes["groups"] = GroupsOfExpert(op);
    if (!op.def().shape_attribute.empty()) changes[op.def().shape_attribute] = local_shape();
    if (axis_.kind == AxisSharding::Kind::kContext && op.Is(Trait::kAttention)) {
      changes = {{"cp_ring", axis_.group_id},
                 {"cp_size", axis_.size},
                 {"cp_hop", 0},
                 {"global_shape", GlobalShapeOfDraws(op)}};
    } else if (op.def().random) {
      changes = ShardOfDraws(op, axis_, rules.OfInput(op.def().drawn_like, label));
    }
    if (label != kClasses || axis_.kind != AxisSharding::Kind::kTensor)
      return rewriter_.Clone(op.op(), inputs, changes);

    changes = {{"split_ring", axis_.group_id},
               {"classes", op.Is(Trait::kEmbedding) ? op.Dims("W")[0] : op.Dims("Softmax").back()}};
    if (!op.Has("Logits")) return rewriter_.Clone(op.op(), inputs, changes);
    const ValueId own = builder_.Emit("split_log_sum_exp", {inputs[0]}, changes);
    Shape each_rank = builder_.TypeOf(own).shape;
    each_rank.back() = axis_.size;
    inputs.emplace_back("LogSumExps",
                        Reshard(own, each_rank, Placement::Shard(op.Rank("Logits") - 1), {}));
    changes.insert(op.attributes().begin(), op.attributes().end());
    return Flatten(builder_.Add("split_cross_entropy", inputs, changes).op().outputs);
  }

  // An expert has seen the tokens of all the ranks of this axis, so only its replicas add to its
  // gradient.
  Ints GroupsOfExpert(const OpView& gradient) const {
    Ints groups = gradient.IntList("groups");
    for (const int64_t group : axis_.regrouped_groups) {
      if (std::erase(groups, group) == 0)
        Fail(ErrorType::kUnimplemented,
             "ep needs every rank to route its own tokens, and the experts' weights to have no "
             "other use");
    }
    groups.insert(groups.end(), axis_.replica_groups.begin(), axis_.replica_groups.end());
    return groups;
  }

  void Keep(ValueId output, ValueId result, Placement made, bool averages) {
    if (builder_.TypeOf(result) != LocalType(output, made)) {
      Fail(ErrorType::kUnimplemented, "it does not keep its meaning on a shard of its input");
    }
    if (averages && made.is_partial()) {
      result =
          builder_.Emit("scale", {{"X", result}}, {{"scale", 1 / static_cast<float>(axis_.size)}});
    }
    rewriter_.Replace(output,
                      Reshard(result, source_.type(output).shape, made, plan_.placements[output]));
  }

  void Finish() {
    const auto end_as = [&](ValueId value, Placement placement) {
      if (plan_.placements[value] == placement) return;
      const Op ending{.role = Role::kOptimize};
      builder_.Follow(ending);
      rewriter_.Replace(value, Resharded(value, placement, ending));
      plan_.placements[value] = placement;
    };
    for (const ValueId output : source_.outputs) end_as(output, {});
    for (const State& state : source_.state) {
      if (state.out != kNoValue)
        end_as(state.out, state.in == kNoValue ? Placement() : plan_.placements[state.in]);
    }
  }

  void Record(ShardingSpecs& shardings) const {
    std::unordered_map<std::string_view, ValueId> last_versions;
    for (ValueId value = 0; value < std::ssize(source_.values); ++value)
      last_versions[source_.name(value)] = value;
    for (const ValueId feed : source_.feeds) {
      if (ShardsAfterReading(feed)) last_versions.erase(source_.name(feed));
    }
    for (auto& [name, sharding] : shardings) {
      const auto found = last_versions.find(name);
      if (found == last_versions.end()) continue;
      const Placement placement = plan_.placements[found->second];
      if (placement.is_shard())
        sharding.shards.push_back(ShardOf(axis_, source_.type(found->second).shape, placement));
      if (placement.is_partial()) sharding.partial_groups.push_back(axis_.group_id);
    }
  }

  const Program& source_;
  const AxisSharding& axis_;
  AxisPlan plan_;
  Rewriter rewriter_;
  Builder& builder_;
  UseDef chains_;
  std::vector<bool> needs_all_micro_batches_;
  // These three serve only the axis of the micro-batches.
  std::vector<bool> from_data_alone_;
  std::map<ValueId, ValueId> for_all_micro_batches_;
  bool recomputed_for_all_ = false;
  std::map<Key, ValueId> resharded_;
};

}  // namespace

Program Partition(const Program& program, const OpRegistry& registry, const AxisSharding& axis,
                  ShardingSpecs& shardings) {
  return Partitioner(program, registry, axis, Propagate(program, axis)).Run(shardings);
}

}  // namespace shakedown
