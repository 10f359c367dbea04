#include <algorithm>
#include <map>

#include "graph/builder.h"
#include "graph/passes/use_def.h"
#include "ops/fusion/fusion.h"
#include "ops/fusion/matching.h"

namespace shakedown {
namespace {

// A group's inputs and outputs are all alive at once, and this bounds what that can cost. Beside a
// copy of this size, a launch takes no time.
constexpr int64_t kMostGroupedBytes = 128 << 20;

using Group = std::vector<Op*>;

Op MultiTensorOp(const Program& program, const OpRegistry& registry, const Group& group) {
  const bool joins = IsOneOf(group[0], {"concat"});
  Op joined = *group[0];
  joined.def = &registry.Get(joins ? "multi_concat" : "multi_split");
  joined.inputs = joined.outputs = {Values()};
  Ints axes;
  Ints counts;
  Ints sections;
  for (const Op* const op : group) {
    const OpView view(program, *op);
    std::ranges::copy(op->inputs[0], std::back_inserter(joined.inputs[0]));
    std::ranges::copy(op->outputs[0], std::back_inserter(joined.outputs[0]));
    axes.push_back(NormalizeAxis(view.Int("axis"), view.Rank("Out")));
    counts.push_back(view.Count(joins ? "X" : "Out"));
    for (const ValueId part : op->outputs[0])
      sections.push_back(program.type(part).shape[axes.back()]);
  }
  joined.attributes = {{"axes", axes}, {"counts", counts}};
  if (!joins) joined.attributes["sections"] = sections;
  return joined;
}

}  // namespace

void GroupCopies(Program& program, const OpRegistry& registry) {
  if (!HasOp(program, {"concat", "split"})) return;
  const UseDef chains(program);
  std::vector<bool> is_variable(program.values.size());
  for (const State& state : program.state) {
    if (state.in != kNoValue) is_variable[state.in] = true;
  }
  const auto packs_weights = [&](const Op& op) {
    return IsOneOf(&op, {"concat"}) && op.role == Role::kForward &&
           std::ranges::all_of(op.inputs[0], [&](ValueId part) { return is_variable[part]; });
  };
  const auto unpacks_gradients = [&](const Op& op) {
    return IsOneOf(&op, {"split"}) && op.role == Role::kBackward &&
           std::ranges::all_of(op.outputs[0], [&](ValueId part) {
             const std::vector<const Op*>& users = chains.Users(part);
             return !users.empty() && users.front()->role == Role::kOptimize;
           });
  };

  std::vector<Group> groups;
  // By kind of op and stage: the group that is being filled, and its bytes.
  std::map<std::pair<const OpDef*, int>, std::pair<size_t, int64_t>> open;
  for (Op& op : program.ops) {
    // Nothing that is grouped moves past an update.
    if (op.role == Role::kOptimize) open.clear();
    if (!packs_weights(op) && !unpacks_gradients(op)) continue;
    int64_t bytes = 0;
    for (const ValueId part : op.outputs[0]) bytes += program.type(part).bytes();
    auto& [group, total] = open.try_emplace({op.def, op.stage}, groups.size(), 0).first->second;
    if (total + bytes > kMostGroupedBytes) std::tie(group, total) = std::pair(groups.size(), 0);
    if (group == groups.size()) groups.emplace_back();
    groups[group].push_back(&op);
    total += bytes;
  }

  for (const Group& group : groups) {
    if (group.size() < 2) continue;
    Op joined = MultiTensorOp(program, registry, group);
    Op* const place = joined.role == Role::kForward ? group.front() : group.back();
    for (Op* const op : group) op->def = nullptr;
    *place = std::move(joined);
  }
  std::erase_if(program.ops, [](const Op& op) { return op.def == nullptr; });
}

}  // namespace shakedown
