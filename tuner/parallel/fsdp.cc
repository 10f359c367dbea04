#include "tuner/parallel/fsdp.h"

#include <algorithm>
#include <unordered_map>

#include <set>
#include "graph/passes/subprogram.h"
#include "ops/collective/collective.h"
#include "ops/common/broadcast.h"
#include "tuner/parallel/flat_parameters.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/recompute.h"

namespace shakedown {
namespace {

// A parameter as one stage computes with it.
struct Use {
  ValueId parameter;
  DType dtype;
  int stage;
  size_t chunk = 0;
  // Flat and padded, if the parameter is.
  ValueId unsharded = kNoValue;
};

std::vector<bool> ExpertParameters(const Program& program, const ParallelPlan& plan,
                                   const ShardingSpecs& shardings) {
  std::vector<bool> experts(program.values.size());
  const AxisSharding* const axis = plan.AxisOf(AxisSharding::Kind::kExperts);
  for (const State& state : program.state) {
    if (axis != nullptr && state.is_parameter)
      experts[state.in] = shardings.at(state.name).Names(axis->group_id);
  }
  return experts;
}

class Fsdp {
 public:
  Fsdp(const Program& program, const OpRegistry& registry, const ParallelPlan& plan,
       const ShardingSpecs& shardings)
      : source_(program),
        plan_(plan),
        shards_(plan.parameter_sharding),
        update_(program, shards_, ExpertParameters(program, plan, shardings)),
        rewriter_(registry, program,
                  {.state_type = [this](ValueId value) { return update_.LocalType(value); }}),
        builder_(rewriter_.builder()) {
    int64_t bytes = 0;
    for (const State& state : program.state)
      bytes += state.is_parameter ? program.type(state.in).bytes() : 0;
    bucket_bytes_ =
        std::min(kMostBucketBytes, bytes / std::ssize(plan.rank_of_stage) / kLeastBuckets);
    FindUses();
  }

  Program Run(ShardingSpecs& shardings) && {
    Program result = rewriter_.Run([&](const Op& op) { Rewrite(op); },
                                   [&] {
                                     Flush();
                                     UpcastGradients();
                                   });
    std::unordered_map<std::string_view, ValueId> last_versions;
    for (ValueId value = 0; value < std::ssize(source_.values); ++value)
      last_versions[source_.name(value)] = value;
    for (auto& [name, sharding] : shardings) {
      const auto found = last_versions.find(name);
      if (found == last_versions.end() || !update_.IsFlat(found->second)) continue;
      int64_t size = update_.PaddedSize(found->second);
      for (size_t i = 0; i < shards_.size(); ++i) {
        const MeshAxis& axis = shards_[i];
        if (update_.IsShardedAlong(found->second, i))
          sharding.shards.push_back({DimShard::kFlat, axis.group_id, axis.size, size /= axis.size});
      }
    }
    return result;
  }

 private:
  // A parameter that is only ever cast is cast before it is gathered.
  void FindUses() {
    std::map<ValueId, std::set<DType>> wanted;
    for (const Op& op : source_.ops) {
      for (const ValueId input : DataInputs(op)) {
        wanted[input].insert(source_.type(op.Is(Trait::kCast) ? op.outputs[0][0] : input).dtype);
      }
    }
    int64_t filled = 0;
    for (const Op& op : source_.ops) {
      if (!op.Is(Trait::kParameterUse)) continue;
      const ValueId used = op.outputs[0][0];
      Use use{op.inputs[0][0],
              wanted[used].size() == 1 ? *wanted[used].begin() : source_.type(used).dtype,
              op.stage};
      if (chunks_.empty() || filled >= bucket_bytes_ ||
          uses_.at(chunks_.back().back()).stage != op.stage) {
        chunks_.emplace_back();
        filled = 0;
      }
      use.chunk = chunks_.size() - 1;
      chunks_.back().push_back(used);
      filled += source_.type(used).bytes();
      uses_.emplace(used, use);
    }
  }

  void Rewrite(const Op& op) {
    const bool reads_bucket = std::ranges::any_of(
        AllInputs(op), [&](ValueId input) { return rewriter_.Mapped(input) == kNoValue; });
    if (!bucket_.empty() && (reads_bucket || op.role != Role::kBackward ||
                             (op.stage != kAnyStage && op.stage != bucket_[0]->stage))) {
      Flush();
      builder_.Follow(op);
    }
    if (!rounded_.empty() && (reads_bucket || op.role == Role::kOptimize)) {
      UpcastGradients();
      builder_.Follow(op);
    }
    if (op.Is(Trait::kParameterUse)) return UseParameter(op.outputs[0][0]);
    if (op.Is(Trait::kParameterGradient)) {
      bucket_.push_back(&op);
      if ((filled_ += source_.type(op.outputs[0][0]).bytes()) >= bucket_bytes_) Flush();
    } else if (op.Is(Trait::kCast) && uses_.contains(op.inputs[0][0]) &&
               uses_.at(op.inputs[0][0]).dtype == source_.type(op.outputs[0][0]).dtype) {
      rewriter_.Alias(op.outputs[0][0], rewriter_.Mapped(op.inputs[0][0]));
    } else if (op.role == Role::kOptimize) {
      update_.Copy(op, rewriter_);
    } else {
      rewriter_.Copy(op);
    }
  }

  // Replaces the chosen values by the results of one op on all of them.
  void ApplyToBucket(const char* op, Values& values, const Attributes& attributes,
                     const std::function<bool(size_t)>& chosen) {
    Values inputs;
    for (size_t i = 0; i < values.size(); ++i) {
      if (chosen(i)) inputs.push_back(values[i]);
    }
    if (inputs.empty()) return;
    const Values outputs = builder_.Add(op, {{"X", inputs}}, attributes).Operands("Out");
    for (size_t i = 0, next = 0; i < values.size(); ++i) {
      if (chosen(i)) values[i] = outputs[next++];
    }
  }

  void Unshard(const Values& chunk) {
    Values values;
    for (const ValueId used : chunk) {
      const Use& use = uses_.at(used);
      ValueId value = rewriter_.Mapped(use.parameter);
      if (plan_.offload == Offload::kAll) value = builder_.Emit("memcpy_h2d", {{"X", value}});
      if (const DType stored = source_.type(used).dtype; use.dtype != stored) {
        value = builder_.Emit("cast", {{"X", value}},
                              {{"in_dtype", Code(stored)}, {"out_dtype", Code(use.dtype)}});
      }
      values.push_back(value);
    }
    for (size_t index = shards_.size(); index-- > 0;) {
      const ParameterSharding& axis = shards_[index];
      ApplyToBucket(
          "c_allgather", values,
          {{"ring_id", axis.group_id}, {"nranks", axis.size}, {"once", axis.gathers_once}},
          [&](size_t i) { return update_.IsShardedAlong(uses_.at(chunk[i]).parameter, index); });
    }
    for (size_t i = 0; i < chunk.size(); ++i) uses_.at(chunk[i]).unsharded = values[i];
  }

  void UseParameter(ValueId used) {
    const Use& use = uses_.at(used);
    if (use.unsharded == kNoValue) Unshard(chunks_[use.chunk]);
    const TensorType& type = source_.type(used);
    ValueId value = use.unsharded;
    if (update_.IsFlat(use.parameter))
      value = Reshaped(builder_, TrimmedTo(builder_, value, 0, type.elements()), type.shape);
    if (value == rewriter_.Mapped(use.parameter)) return rewriter_.Alias(used, value);
    rewriter_.Replace(used, value);
  }

  bool IsPartial(size_t entry, int64_t group_id) const {
    return std::ranges::count(partial_along_[entry], group_id) > 0;
  }

  // The process groups over which a gradient is summed.
  Ints GroupsOf(const OpView& gradient) const {
    Ints groups = gradient.IntList("groups");
    const auto is_joined = [&](int64_t group) {
      return std::ranges::count(plan_.joined_groups, group) > 0;
    };
    if (plan_.joint_mesh &&
        std::ranges::count_if(groups, is_joined) == std::ssize(plan_.joined_groups)) {
      std::erase_if(groups, is_joined);
      groups.push_back(plan_.joint_group);
    }
    return groups;
  }

  // Gradients that accumulate over micro-batches get a collective apart from those that do not.
  void Reduce(const char* op, Values& values, int64_t group_id, Attributes attributes) {
    attributes["ring_id"] = group_id;
    for (size_t i = 0; i < values.size(); ++i) {
      if (IsPartial(i, group_id) && builder_.TypeOf(values[i]).dtype == DType::kFloat32)
        values[i] = CastTo(builder_, values[i], plan_.reduce_dtype);
    }
    for (const bool accumulates : {true, false}) {
      ApplyToBucket(op, values, attributes, [&](size_t i) {
        return IsPartial(i, group_id) && IsPartial(i, kMicroBatchGroup) == accumulates;
      });
    }
  }

  // Along the axes that do so after accumulation, or along the others.
  void Scatter(Values& values, bool accumulated) {
    for (size_t index = 0; index < shards_.size(); ++index) {
      const ParameterSharding& axis = shards_[index];
      if (axis.scatters_after_accumulation != accumulated) continue;
      Reduce("c_reducescatter", values, axis.group_id, {{"nranks", axis.size}});
      for (size_t i = 0; i < values.size(); ++i) {
        if (IsPartial(i, axis.group_id) ||
            !update_.IsShardedAlong(bucket_[i]->outputs[0][0], index))
          continue;
        values[i] = EmitLocalShard(
            builder_, values[i],
            {0, axis.group_id, axis.size, builder_.TypeOf(values[i]).elements() / axis.size});
      }
    }
  }

  void Flush() {
    if (bucket_.empty()) return;
    builder_.Follow(*bucket_[0]);
    Values values;
    std::set<int64_t> group_ids;
    for (const Op* const op : bucket_) {
      const OpView view(source_, *op);
      ValueId& value = values.emplace_back(rewriter_.Mapped(view.Operand("Out@GRAD")));
      const Ints& groups = partial_along_.emplace_back(GroupsOf(view));
      group_ids.insert(groups.begin(), groups.end());
      if (!update_.IsFlat(view.Operand("X"))) continue;
      value = PaddedTo(builder_, Reshaped(builder_, value, {view.Size("X")}), 0,
                       update_.PaddedSize(view.Operand("X")));
    }
    Scatter(values, /*accumulated=*/false);
    for (const ParameterSharding& axis : shards_) group_ids.erase(axis.group_id);
    for (size_t i = 0; i < values.size(); ++i) {
      if (IsPartial(i, kMicroBatchGroup))
        values[i] = builder_.Emit("sum_micro_batches", {{"X", InOwnType(*bucket_[i], values[i])}});
    }
    group_ids.erase(kMicroBatchGroup);
    Scatter(values, /*accumulated=*/true);
    for (const int64_t group_id : group_ids) Reduce("c_allreduce_sum", values, group_id, {});
    for (size_t i = 0; i < values.size(); ++i) {
      const ValueId gradient = bucket_[i]->outputs[0][0];
      if (builder_.TypeOf(values[i]).dtype == source_.type(gradient).dtype) {
        rewriter_.Replace(gradient, values[i]);
      } else {
        rounded_.emplace_back(bucket_[i], values[i]);
      }
    }
    bucket_.clear();
    partial_along_.clear();
    filled_ = 0;
  }

  ValueId InOwnType(const Op& gradient, ValueId value) {
    return CastTo(builder_, value, source_.type(gradient.outputs[0][0]).dtype);
  }

  // This waits until a gradient is needed, since a cast waits for the collective before it.
  void UpcastGradients() {
    for (const auto& [gradient, value] : std::exchange(rounded_, {})) {
      builder_.Follow(*gradient);
      rewriter_.Replace(gradient->outputs[0][0], InOwnType(*gradient, value));
    }
  }

  const Program& source_;
  const ParallelPlan& plan_;
  std::vector<ParameterSharding> shards_;
  FlatParameters update_;
  Rewriter rewriter_;
  Builder& builder_;
  int64_t bucket_bytes_ = 0;
  // By the result of use_parameter.
  std::map<ValueId, Use> uses_;
  std::vector<Values> chunks_;
  std::vector<const Op*> bucket_;
  // For each of its gradients, while it is flushed.
  std::vector<Ints> partial_along_;
  int64_t filled_ = 0;
  // The gradients that have been reduced in half precision, and are not yet in their own type.
  std::vector<std::pair<const Op*, ValueId>> rounded_;
};

// Marks the unsharded parameters that are freed after the forward pass, and the values that are
// computed from them alone.
std::vector<bool> FreedAfterForward(const Program& program, const ParallelPlan& plan) {
  const std::vector<bool> fed = Downstream(program, program.feeds);
  Values unsharded;
  for (const Op& op : program.ops) {
    const OpView view(program, op);
    const bool gathers =
        op.Is(Trait::kAllGather) &&
        std::ranges::any_of(plan.parameter_sharding, [&](const ParameterSharding& axis) {
          return axis.reshards_after_forward && axis.group_id == view.Int("ring_id");
        });
    if (gathers || op.Is(Trait::kHostToDevice))
      std::ranges::copy(op.outputs[0], std::back_inserter(unsharded));
  }
  std::vector<bool> dropped = Downstream(program, unsharded);
  for (const Op& op : program.ops) {
    for (const ValueId output : Flatten(op.outputs))
      dropped[output] = dropped[output] && !fed[output] && op.role == Role::kForward;
  }
  return dropped;
}

}  // namespace

Program ShardParameters(const Program& program, const OpRegistry& registry,
                        const ParallelPlan& plan, ShardingSpecs& shardings) {
  return Fsdp(program, registry, plan, shardings).Run(shardings);
}

Program ReshardAfterForward(Program program, const OpRegistry& registry, const ParallelPlan& plan) {
  const std::vector<bool> freed = FreedAfterForward(program, plan);
  if (std::ranges::count(freed, true) == 0) return program;
  return Rematerialize(program, registry, freed);
}

void MarkOffloaded(Program& program, Offload offload) {
  std::set<std::string_view> names;
  for (const Op& op : program.ops) {
    if (offload == Offload::kNone || !op.Is(Trait::kOptimizerUpdate)) continue;
    const OpView view(program, op);
    const ShardingRule rule = op.def->sharding(view);
    for (const Overwrite& updated : op.def->overwrites) {
      // Scalars such as Adam's powers of beta stay on the device.
      const bool moves = updated.input == "Param" ? offload == Offload::kAll
                                                  : rule.of_slot.contains(updated.input);
      if (moves) names.insert(view.NameOf(updated.input));
    }
  }
  for (State& state : program.state) state.on_host = names.contains(state.name);
}

}  // namespace shakedown
