#include "tuner/parallel/unroll.h"

#include <algorithm>

#include <unordered_map>
#include "graph/builder.h"
#include "ops/collective/collective.h"
#include "ops/random/stream.h"
#include "tuner/parallel/schedule_sections.h"

namespace shakedown {
namespace {

// When an op runs in a step: in the first micro-batch, in each, or in the last. The values are
// ordered, and an op takes the greatest of its own and those of its inputs.
enum class Runs { kOnce, kEachTime, kAtTheEnd };

bool IsAccumulation(const Op& op) { return op.Is(Trait::kMicroBatchSum); }

Runs OwnNeed(const OpView& op) {
  if (IsAccumulation(op.op())) return Runs::kAtTheEnd;
  const bool takes_micro_batch = op.Is(Trait::kLocalShard) && op.Int("ring_id") == kMicroBatchGroup;
  const bool moves = op.Is(Trait::kCollective) || op.Is(Trait::kHostToDevice);
  const bool shared = op.attributes().contains("once") && op.Bool("once");
  return takes_micro_batch || (moves && !shared) ? Runs::kEachTime : Runs::kOnce;
}

void PutMicroBatch(Op& op, int64_t micro_batch) {
  if (op.Is(Trait::kLocalShard) && op.attributes["ring_id"] == Attribute(kMicroBatchGroup)) {
    op.attributes["ring_id"] = int64_t{-1};
    op.attributes["part"] = micro_batch;
  }
  if (!op.def->random) return;
  std::vector<StridedShard> strided = StridedShardsOf(AttributeView(op.attributes));
  for (StridedShard& shard : strided) {
    if (shard.group_id != kMicroBatchGroup) continue;
    shard.group_id = -1;
    shard.position = micro_batch;
  }
  op.attributes["strided_shards"] = AsAttribute(strided);
  auto& group_ids = std::get<Ints>(op.attributes["split_rings"]);
  auto& steps = std::get<Ints>(op.attributes["split_steps"]);
  for (size_t i = 0; i < std::min(group_ids.size(), steps.size()); ++i) {
    if (group_ids[i] != kMicroBatchGroup) continue;
    group_ids[i] = -1;
    steps[i] = Elements(Shape{steps[i], micro_batch});
  }
}

class Unrolling {
 public:
  Unrolling(const Program& program, const OpRegistry& registry, int64_t micro_batches)
      : source_(program),
        registry_(registry),
        last_(micro_batches - 1),
        result_{.values = program.values,
                .feeds = program.feeds,
                .state = program.state,
                .outputs = program.outputs},
        runs_(program.values.size(), Runs::kOnce),
        versions_(micro_batches),
        carried_(program.values.size(), kNoValue) {
    // Running statistics go from one micro-batch to the next.
    std::vector<bool> early(program.values.size());
    for (const Op& op : program.ops) {
      for (const ValueId output : Flatten(op.outputs)) early[output] = op.role == Role::kForward;
    }
    Classify();
    for (const State& state : program.state) {
      if (state.in == kNoValue || state.out == kNoValue || !early[state.out] ||
          runs_[state.out] != Runs::kEachTime)
        continue;
      runs_[state.in] = Runs::kEachTime;
      carried_[state.in] = carried_[state.out] = state.out;
    }
    Classify();
  }

  Program Run(const Schedule& schedule) && {
    const ScheduleSections sections(source_, schedule);
    result_.ops.reserve(source_.ops.size() * (last_ + 1));
    for (const Action& action : schedule) {
      for (const Op* const op : sections.OpsOf(action)) Add(*op, action.micro_batch);
    }
    for (const Op& op : source_.ops) {
      if (op.role == Role::kOptimize) result_.ops.push_back(op);
    }
    return std::move(result_);
  }

 private:
  Runs RunsOf(const Op& op) const {
    Runs runs = OwnNeed({source_, op});
    for (const ValueId input : DataInputs(op)) runs = std::max(runs, runs_[input]);
    for (const ValueId input : AllInputs(op))
      runs = std::max(runs, std::min(runs_[input], Runs::kEachTime));
    return runs;
  }

  void Classify() {
    runs_of_ops_.clear();
    for (const Op& op : source_.ops) {
      const Runs runs = runs_of_ops_.emplace_back(RunsOf(op));
      for (const ValueId output : Flatten(op.outputs)) runs_[output] = runs;
    }
  }

  // The last micro-batch has the program's own values.
  ValueId Version(ValueId value, int64_t micro_batch) {
    if (carried_[value] != kNoValue && carried_[value] != value) {
      return micro_batch == 0 ? value : Version(carried_[value], micro_batch - 1);
    }
    if (micro_batch == last_ || runs_[value] == Runs::kOnce) return value;
    const auto [version, is_new] =
        versions_[micro_batch].try_emplace(value, static_cast<ValueId>(result_.values.size()));
    if (is_new) {
      Value& copy = result_.values.emplace_back(source_.values[value]);
      copy.gradient_of.clear();
      if (carried_[value] == kNoValue) {
        copy.name += "@micro" + std::to_string(micro_batch);
        copy.copy_of = value;
        copy.micro_batch = static_cast<int>(micro_batch);
      }
    }
    return version->second;
  }

  void Add(const Op& original, int64_t micro_batch) {
    const Runs runs = runs_of_ops_[&original - source_.ops.data()];
    if (IsAccumulation(original)) return Accumulate(original, micro_batch);
    if (runs != Runs::kEachTime && micro_batch != (runs == Runs::kOnce ? 0 : last_)) return;
    Op op = original;
    if (runs != Runs::kOnce && IsConditional(op)) {
      Fail(ErrorType::kUnimplemented, "a conditional block cannot run for each micro-batch");
    }
    for (auto* slots : {&op.inputs, &op.outputs}) {
      for (Values& slot : *slots) {
        for (ValueId& value : slot) value = Version(value, micro_batch);
      }
    }
    PutMicroBatch(op, micro_batch);
    if (FacesLastSend(op)) {
      op.inputs = result_.ops.back().inputs;
      result_.ops.pop_back();
    }
    result_.ops.push_back(std::move(op));
  }

  bool FacesLastSend(const Op& op) const {
    if (!op.Is(Trait::kSendRecv) || !op.inputs[0].empty() || result_.ops.empty()) return false;
    const Op& last = result_.ops.back();
    return last.def == op.def && last.outputs[0].empty() &&
           last.attributes.at("peer") == op.attributes.at("peer") &&
           last.attributes.at("ring_id") == op.attributes.at("ring_id");
  }

  void Accumulate(const Op& op, int64_t micro_batch) {
    const ValueId total = op.outputs[0][0];
    const ValueId addend = Version(op.inputs[0][0], micro_batch);
    if (last_ == 0) return result_.ops.push_back(op);
    if (micro_batch == 0) {
      versions_[0][total] = addend;
      return;
    }
    result_.ops.push_back({.def = &registry_.Get("sum"),
                           .inputs = {{Version(total, micro_batch - 1), addend}},
                           .outputs = {{Version(total, micro_batch)}},
                           .role = op.role,
                           .stage = op.stage,
                           .scope = op.scope});
  }

  const Program& source_;
  const OpRegistry& registry_;
  int64_t last_;
  Program result_;
  std::vector<Runs> runs_of_ops_;
  // By value.
  std::vector<Runs> runs_;
  // For each micro-batch, a map from the program's values to that micro-batch's copies.
  std::vector<std::unordered_map<ValueId, ValueId>> versions_;
  // For a variable that each micro-batch updates, maps both its old and its new value to the new
  // one.
  Values carried_;
};

}  // namespace

void RequireWithinStepLimit(const Program& program, int64_t micro_batches) {
  if (micro_batches <= kMaxUnrolledOps / std::max<int64_t>(std::ssize(program.ops), 1)) return;
  throw Error(
      ErrorType::kResourceExhausted,
      fmt::format(
          "{} micro-batches of {} ops are past the limit of {} ops in a step; raise micro_batch or "
          "lower the batch size",
          micro_batches, program.ops.size(), kMaxUnrolledOps));
}

Program Unroll(const Program& program, const OpRegistry& registry, const Schedule& schedule) {
  if (schedule.empty()) return program;
  const int64_t micro_batches = MicroBatchesIn(schedule);
  RequireWithinStepLimit(program, micro_batches);
  return Unrolling(program, registry, micro_batches).Run(schedule);
}

}  // namespace shakedown
