#include "tuner/trial/launch_descriptions.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "graph/half_float.h"
#include "ops/collective/collective.h"
#include "tuner/trial/modules.h"

namespace shakedown {
namespace {

void AddRanksOf(const OpView& op, const TrialContext& context, ProfiledLaunch& launch) {
  const auto group = context.groups.find(op.Int("ring_id"));
  launch.members = group == context.groups.end() ? std::vector{context.rank} : group->second;
  launch.group_number =
      static_cast<int>(std::count_if(context.groups.begin(), group, [&](const auto& one) {
        return one.second == launch.members;
      }));
  launch.bytes = static_cast<double>(BytesReceived(op, std::ssize(launch.members)));
  launch.sent = op.Is(Trait::kBarrier) ? 1 : static_cast<int>(DataInputs(op.op()).size());
  if (!op.Is(Trait::kSendRecv)) return;
  launch.peer = launch.members.at(op.Int("peer"));
  launch.received = static_cast<int>(Flatten(op.op().outputs).size());
}

// What one member writes, the next reads from the cache or a register.
void AddCostOf(const Program& program, const std::vector<const Op*>& ops, ProfiledLaunch& launch) {
  std::set<ValueId> written;
  for (const Op* const op : ops) {
    const Cost cost = ExecutedCostOf({program, *op});
    launch.bytes += cost.bytes;
    for (const ValueId input : DataInputs(*op)) {
      if (written.contains(input)) launch.bytes -= static_cast<double>(program.type(input).bytes());
    }
    for (const ValueId output : Flatten(op->outputs)) written.insert(output);
    if (!op->Is(Trait::kContraction)) continue;
    launch.flops += cost.flops;
    launch.in_half_precision |= IsHalfPrecision(program.type(DataInputs(*op).front()).dtype);
  }
}

}  // namespace

std::string NameOfWork(const std::vector<const Op*>& ops) {
  Strings names;
  for (const Op* const op : ops) {
    const auto members = op->attributes.find("members");
    for (const std::string& name : members == op->attributes.end()
                                       ? Strings{op->def->name}
                                       : std::get<Strings>(members->second)) {
      if (std::ranges::count(names, name) == 0) names.push_back(name);
    }
  }
  return Join(names, "+");
}

std::vector<ProfiledLaunch> DescribeLaunches(const std::vector<LaunchTimer::Timed>& launches,
                                             const PlannedProgram& planned,
                                             const TrialContext& context) {
  const Program& program = planned.program;
  const ModuleIndex modules(program);
  const auto name_of = [&](ValueId value) {
    const ValueId original = program.values[value].copy_of;
    return program.name(original == kNoValue ? value : original);
  };
  std::vector<ProfiledLaunch> described;
  for (const LaunchTimer::Timed& timed : launches) {
    ProfiledLaunch& launch = described.emplace_back(
        ProfiledLaunch{.phase = timed.phase, .communicates = timed.stream != Stream::kCompute});
    const Task& first = planned.tasks[timed.tasks.front()];
    if (first.kind != Task::Kind::kKernel) {
      launch.op = "copy";
      launch.variable = name_of(first.target);
      launch.module = modules.OfValue(first.target);
      launch.bytes = 2 * static_cast<double>(program.type(first.target).bytes());
      continue;
    }
    std::vector<const Op*> ops;
    for (const size_t task : timed.tasks) ops.push_back(planned.tasks[task].op);
    launch.op = NameOfWork(ops);
    launch.module = modules.OfOp(*first.op);
    Values named = Flatten(ops.back()->outputs);
    if (named.empty()) named = DataInputs(*ops.back());
    if (!named.empty()) launch.variable = name_of(named.front());
    if (first.op->Is(Trait::kCollective)) {
      AddRanksOf({program, *first.op}, context, launch);
    } else {
      AddCostOf(program, ops, launch);
    }
  }
  return described;
}

}  // namespace shakedown
