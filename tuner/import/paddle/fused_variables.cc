#include "tuner/import/paddle/fused_variables.h"

#include <algorithm>

namespace shakedown {
namespace {

// They treat each element alone, so the order of members and the padding between them do not
// matter. The first kind takes several tensors in one slot.
bool TakesMembersTogether(std::string_view type) {
  static const std::set<std::string_view> types = {"all_reduce",
                                                   "broadcast",
                                                   "c_allreduce_avg",
                                                   "c_allreduce_max",
                                                   "c_allreduce_min",
                                                   "c_allreduce_sum",
                                                   "c_broadcast",
                                                   "c_reduce_avg",
                                                   "c_reduce_sum",
                                                   "reduce",
                                                   "check_finite_and_unscale",
                                                   "update_loss_scaling"};
  return types.contains(type);
}
bool TakesMembersInTurn(std::string_view type) { return type == "scale"; }

Strings NamesIn(const OpDesc::Slots& slots, std::string_view slot) {
  const auto found = slots.find(slot);
  return found == slots.end() ? Strings() : found->second;
}

}  // namespace

void FusedVariables::Add(const OpDesc& op) {
  const Strings members = NamesIn(op.inputs, "Input");
  const Strings fused = NamesIn(op.outputs, "FusedOutput");
  Require(!members.empty() && fused.size() == 1, "op {} needs Input and one FusedOutput", op.type);
  if (members != NamesIn(op.outputs, "Output")) {
    Fail(ErrorType::kUnimplemented, "op {}: an Output other than its Input is not supported",
         op.type);
  }
  const auto fills = op.attributes.find("set_constant");
  if (fills != op.attributes.end() && Convert(fills->second, false) != Attribute(false)) {
    Fail(ErrorType::kUnimplemented, "op {}: set_constant=true is not supported", op.type);
  }
  members_[fused.front()] = members;
  all_members_.insert(members.begin(), members.end());
}

void FusedVariables::AddPersistable(const ProgramDesc& program) {
  std::set<std::string_view> persistable;
  for (const VarDesc& var : program.blocks.front().vars) {
    if (var.persistable) persistable.insert(var.name);
  }
  for (const OpDesc& op : program.blocks.front().ops) {
    if (op.type != kCoalesceTensor) continue;
    const Strings fused = NamesIn(op.outputs, "FusedOutput");
    if (!fused.empty() && persistable.contains(fused.front())) Add(op);
  }
}

bool FusedVariables::AreUsedBy(const OpDesc& op) const {
  const auto in_slot = [&](const auto& slot) {
    return std::ranges::any_of(slot.second,
                               [&](const std::string& name) { return members_.contains(name); });
  };
  return std::ranges::any_of(op.inputs, in_slot) || std::ranges::any_of(op.outputs, in_slot);
}

std::vector<OpDesc> FusedVariables::OnMembers(const OpDesc& op) const {
  const bool lower_case = op.inputs.contains("x");
  const std::string in = lower_case ? "x" : "X";
  const std::string out = lower_case ? "out" : "Out";
  Strings members;
  for (const std::string& name : NamesIn(op.inputs, in)) {
    const auto fused = members_.find(name);
    if (fused == members_.end()) {
      members.push_back(name);
    } else {
      members.insert(members.end(), fused->second.begin(), fused->second.end());
    }
  }
  const auto on = [&](const Strings& names) {
    OpDesc changed = op;
    changed.inputs[in] = changed.outputs[out] = names;
    return changed;
  };
  const bool known = TakesMembersTogether(op.type) || TakesMembersInTurn(op.type);
  if (!known || NamesIn(op.inputs, in) != NamesIn(op.outputs, out) || AreUsedBy(on(members))) {
    Fail(ErrorType::kUnimplemented, "op {} is not supported on a variable that {} has fused",
         op.type, kCoalesceTensor);
  }
  if (TakesMembersTogether(op.type)) return {on(members)};
  std::vector<OpDesc> ops;
  for (const std::string& member : members) ops.push_back(on({member}));
  return ops;
}

}  // namespace shakedown
