#include "tuner/parallel/schedule_sections.h"

#include <algorithm>
#include "graph/passes/use_def.h"

namespace shakedown {

namespace {

using ActionKind = Action::Kind;

// The stage of each op. An op without one runs with the last of the stages whose results it reads,
// and otherwise with the first stage that runs at all, so that it precedes all its users.
std::vector<int> StagesOfOps(const Program& program, const Schedule& schedule) {
  const auto [first, last] = std::ranges::minmax(schedule, {}, &Action::stage);
  const UseDef chains(program);
  std::vector<int> stages;
  for (const Op& op : program.ops) {
    const bool forward = op.role == Role::kForward;
    int stage = forward ? first.stage : last.stage;
    for (const ValueId input : op.stage == kAnyStage ? AllInputs(op) : Values()) {
      const Op* const producer = chains.Producer(input);
      if (producer == nullptr || producer >= &op || producer->role != op.role) continue;
      const int other = stages[producer - program.ops.data()];
      stage = forward ? std::max(stage, other) : std::min(stage, other);
    }
    stages.push_back(op.stage == kAnyStage ? stage : op.stage);
  }
  return stages;
}

// Marks the backward ops that lead to a send or to another stage: those of the input gradient.
std::vector<bool> InputGradientOps(const Program& program, const std::vector<int>& stages) {
  const UseDef chains(program);
  std::vector<bool> marked(program.ops.size());
  for (auto i = std::ssize(program.ops) - 1; i >= 0; --i) {
    const Op& op = program.ops[i];
    if (op.role != Role::kBackward) continue;
    for (const ValueId input : AllInputs(op)) {
      if (chains.Producer(input) == nullptr) continue;
      const auto producer = chains.Producer(input) - program.ops.data();
      if (marked[i] || op.Is(Trait::kSendRecv) || stages[producer] != stages[i])
        marked[producer] = true;
    }
  }
  return marked;
}

// Whether a value is a cross-entropy's result, or a view or cast of one.
bool ComesFromLoss(const UseDef& chains, ValueId value) {
  const Op* op = chains.Producer(value);
  while (op != nullptr && (op->def->view || op->Is(Trait::kCast)))
    op = chains.Producer(op->inputs[0][0]);
  return op != nullptr && op->Is(Trait::kCrossEntropy);
}

// Marks the backward ops that can wait and are worth it: the contractions that give weight
// gradients, what only they need, and what needs them. The other ops would keep large inputs alive
// to save little time, and the output layer's gradient would keep that of all the logits.
std::vector<bool> DeferredOps(const Program& program, const std::vector<int>& stages) {
  const UseDef chains(program);
  const std::vector<bool> urgent = InputGradientOps(program, stages);
  std::vector<bool> deferred(program.ops.size());
  const auto producers_of = [&](const Op& op) {
    std::vector<ptrdiff_t> producers;
    for (const ValueId input : AllInputs(op)) {
      const Op* const producer = chains.Producer(input);
      if (producer != nullptr && producer->role == Role::kBackward)
        producers.push_back(producer - program.ops.data());
    }
    return producers;
  };
  for (auto i = std::ssize(program.ops) - 1; i >= 0; --i) {
    const Op& op = program.ops[i];
    if (op.role != Role::kBackward || urgent[i]) continue;
    if (op.Is(Trait::kContraction) && std::ranges::none_of(DataInputs(op), [&](ValueId input) {
          return ComesFromLoss(chains, input);
        }))
      deferred[i] = true;
    for (const ptrdiff_t producer : deferred[i] ? producers_of(op) : std::vector<ptrdiff_t>())
      deferred[producer] = !urgent[producer];
  }
  for (size_t i = 0; i < program.ops.size(); ++i) {
    if (program.ops[i].role == Role::kBackward &&
        std::ranges::any_of(producers_of(program.ops[i]),
                            [&](ptrdiff_t producer) { return deferred[producer]; }))
      deferred[i] = true;
  }
  return deferred;
}

}  // namespace

ScheduleSections::ScheduleSections(const Program& program, const Schedule& schedule) {
  const std::vector<int> stages = StagesOfOps(program, schedule);
  const bool splits_backward =
      std::ranges::count(schedule, ActionKind::kBackwardInput, &Action::kind) > 0;
  const std::vector<bool> deferred =
      splits_backward ? DeferredOps(program, stages) : std::vector<bool>();
  for (size_t i = 0; i < program.ops.size(); ++i) {
    const Op& op = program.ops[i];
    const auto add = [&](ActionKind kind) { sections_[{kind, stages[i]}].push_back(&op); };
    const bool forward = op.role == Role::kForward;
    if (op.role == Role::kOptimize) continue;
    if (op.Is(Trait::kSendRecv) && op.inputs[0].empty()) {
      add(forward ? ActionKind::kReceiveForward : ActionKind::kReceiveBackward);
    } else if (op.Is(Trait::kSendRecv)) {
      add(forward ? ActionKind::kSendForward : ActionKind::kSendBackward);
    } else if (forward || !splits_backward) {
      add(forward ? ActionKind::kForward : ActionKind::kBackward);
    } else {
      add(deferred[i] ? ActionKind::kBackwardWeight : ActionKind::kBackwardInput);
    }
  }
  RequireComplete(schedule);
}

void ScheduleSections::RequireComplete(const Schedule& schedule) const {
  const int64_t micro_batches = MicroBatchesIn(schedule);
  std::map<Key, int64_t> runs;
  for (const Action& action : schedule) {
    Require(action.micro_batch == runs[{action.kind, action.stage}]++ &&
                action.micro_batch < micro_batches,
            "the schedule is out of order");
  }
  for (const auto& [key, ops] : sections_) {
    Require(runs[key] == micro_batches,
            "the schedule runs op {} of stage {} for {} of its {} micro-batches",
            ops.front()->def->name, key.second, runs[key], micro_batches);
  }
}

const std::vector<const Op*>& ScheduleSections::OpsOf(const Action& action) const {
  static const std::vector<const Op*> none;
  const auto found = sections_.find({action.kind, action.stage});
  return found == sections_.end() ? none : found->second;
}

}  // namespace shakedown
