#include "tuner/parallel/unroll.h"

#include <algorithm>

#include "graph/builder.h"
#include "graph/verifier.h"
#include "ops/collective/collective.h"
#include "runtime/micro_batches.h"
#include "runtime/program_limit.h"

namespace shakedown {
namespace {

// How often an op runs in a step. Its outputs pass that on, and the later of two wins.
enum class Runs { kOnce, kEachTime, kAtTheEnd };

bool IsAccumulation(const Op& op) { return op.def->name == "sum_micro_batches"; }

Runs OwnNeed(const OpView& op) {
  if (IsAccumulation(op.op())) return Runs::kAtTheEnd;
  const bool takes_micro_batch =
      op.def().name == "take_part" && op.Int("ring_id") == kMicroBatchGroup;
  const bool moves = op.def().collective || op.def().name == "memcpy_h2d";
  const bool shared = op.attributes().contains("once") && op.Bool("once");
  return takes_micro_batch || (moves && !shared) ? Runs::kEachTime : Runs::kOnce;
}

void PutMicroBatch(Op& op, int64_t micro_batch) {
  if (op.def->name == "take_part" && op.attributes["ring_id"] == Attribute(kMicroBatchGroup)) {
    op.attributes["ring_id"] = int64_t{-1};
    op.attributes["part"] = micro_batch;
  }
  if (!op.def->random) return;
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
    std::array<int64_t, 2> taken{};
    for (const Action& turn : schedule) {
      const bool forward = turn.section == Role::kForward;
      Require(turn.section != Role::kOptimize && turn.micro_batch == taken[forward ? 0 : 1]++ &&
                  taken[1] <= taken[0],
              "the schedule is out of order");
      for (const Op& op : source_.ops) {
        if (op.role == turn.section) Add(op, turn.micro_batch);
      }
    }
    Require(taken[0] == taken[1], "the schedule leaves out a backward pass");
    for (const Op& op : source_.ops) {
      if (op.role == Role::kOptimize) result_.ops.push_back(op);
    }
    Verify(result_);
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
    for (const Op& op : source_.ops) {
      const Runs runs = RunsOf(op);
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
      if (carried_[value] == kNoValue) copy.name = NameInMicroBatch(copy.name, micro_batch);
    }
    return version->second;
  }

  void Add(const Op& original, int64_t micro_batch) {
    const Runs runs = RunsOf(original);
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
    if (op.def->name != "send_recv" || !op.inputs[0].empty() || result_.ops.empty()) return false;
    const Op& last = result_.ops.back();
    return last.def == op.def && last.outputs[0].empty() &&
           last.attributes.at("peer") == op.attributes.at("peer") &&
           last.attributes.at("ring_id") == op.attributes.at("ring_id");
  }

  void Accumulate(const Op& op, int64_t micro_batch) {
    const ValueId total = op.outputs[0][0];
    const ValueId term = Version(op.inputs[0][0], micro_batch);
    if (last_ == 0) return result_.ops.push_back(op);
    if (micro_batch == 0) {
      versions_[0][total] = term;
      return;
    }
    result_.ops.push_back({.def = &registry_.Get("sum"),
                           .inputs = {{Version(total, micro_batch - 1), term}},
                           .outputs = {{Version(total, micro_batch)}},
                           .role = op.role});
  }

  const Program& source_;
  const OpRegistry& registry_;
  int64_t last_;
  Program result_;
  std::vector<Runs> runs_;
  // By micro-batch, from the program's values.
  std::vector<std::map<ValueId, ValueId>> versions_;
  // For both values of a variable that each micro-batch updates: the new one.
  Values carried_;
};

}  // namespace

Schedule OneForwardOneBackward(int stage, int stages, int64_t micro_batches) {
  const int64_t ahead = stages - stage - 1;
  Schedule schedule;
  for (int64_t i = 0; i < micro_batches + ahead; ++i) {
    if (i < micro_batches) schedule.push_back({Role::kForward, i});
    if (i >= ahead) schedule.push_back({Role::kBackward, i - ahead});
  }
  return schedule;
}

int64_t MicroBatchesIn(const Schedule& schedule) {
  return std::max<int64_t>(std::ranges::count(schedule, Role::kForward, &Action::section), 1);
}

std::string NameInMicroBatch(const std::string& name, int64_t micro_batch) {
  return fmt::format("{}{}{}", name, kMicroBatchSuffix, micro_batch);
}

void RequireWithinStepLimit(const Program& program, int64_t micro_batches) {
  if (micro_batches <= kMaxUnrolledOps / std::max<int64_t>(std::ssize(program.ops), 1)) return;
  throw ProgramLimitError(fmt::format(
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
