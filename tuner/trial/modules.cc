#include "tuner/trial/modules.h"

#include <unordered_map>

#include "graph/op_view.h"

namespace shakedown {
namespace {

// A bucket has one output for each input, and its tensors come from many modules.
bool IsBucketOfTensors(const Op& op) {
  return (op.Is(Trait::kCollective) || op.Is(Trait::kDataMovement) ||
          op.Is(Trait::kHostToDevice)) &&
         !op.Is(Trait::kSendRecv) && op.inputs.size() == 1 && op.outputs.size() == 1 &&
         op.inputs[0].size() == op.outputs[0].size();
}

bool OnlyCopies(const Op& op) {
  return IsBucketOfTensors(op) || op.def->view || op.Is(Trait::kCast);
}

}  // namespace

ModuleIndex::ModuleIndex(const Program& program)
    : program_(program), scopes_(program.values.size()) {
  // A variable, and its gathered or cast copies, belong to the first op that computes with them.
  Values variable_of(program.values.size(), kNoValue);
  for (const State& state : program.state) {
    if (state.in != kNoValue) variable_of[state.in] = state.in;
  }
  ForEachOp(program.ops, [&](const Op& op) {
    const Values inputs = DataInputs(op);
    const Values outputs = Flatten(op.outputs);
    const bool copies = OnlyCopies(op);
    for (size_t i = 0; i < inputs.size(); ++i) {
      const ValueId variable = variable_of[inputs[i]];
      if (variable == kNoValue) continue;
      if (copies && i < outputs.size()) variable_of[outputs[i]] = variable;
      if (!copies && op.role != Role::kOptimize && !scopes_[variable]) scopes_[variable] = op.scope;
    }
  });
  std::unordered_map<std::string_view, ModuleScope> by_name;
  for (ValueId value = 0; value < std::ssize(scopes_); ++value) {
    if (variable_of[value] != kNoValue)
      by_name[program.name(value)] = scopes_[value] = scopes_[variable_of[value]];
  }
  // So does its gradient, which a fused loop of another module may write.
  for (size_t value = 0; value < scopes_.size(); ++value) {
    const auto variable = by_name.find(program.values[value].gradient_of);
    if (variable != by_name.end()) scopes_[value] = variable->second;
  }
  ForEachOp(program.ops, [&](const Op& op) { PassOn(op); });
  for (const State& state : program.state) {
    if (!state.is_parameter && state.in != kNoValue && state.out != kNoValue && !scopes_[state.in])
      scopes_[state.in] = scopes_[state.out];
  }
}

void ModuleIndex::PassOn(const Op& op) {
  const OpView view(program_, op);
  ModuleScope scope = op.scope;
  // Otherwise a module's name would spread over all the unnamed ops that follow it.
  if (!scope && (OnlyCopies(op) || op.role == Role::kOptimize)) scope = Shared(DataInputs(op));
  if (op.Is(Trait::kOptimizerUpdate) && scopes_[view.Operand("Param")])
    scope = scopes_[view.Operand("Param")];
  const Values outputs = Flatten(op.outputs);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (IsBucketOfTensors(op) && !scopes_[outputs[i]])
      scopes_[outputs[i]] = scopes_[op.inputs[0][i]];
    if (!scopes_[outputs[i]]) scopes_[outputs[i]] = scope;
  }
}

ModuleScope ModuleIndex::Shared(const Values& values) const {
  ModuleScope shared;
  for (const ValueId value : values) {
    if (!scopes_[value] || program_.type(value).elements() <= 1) continue;
    if (shared && *shared != *scopes_[value]) return nullptr;
    shared = scopes_[value];
  }
  return shared;
}

std::string ModuleIndex::OfOp(const Op& op) const {
  if (op.scope && !IsBucketOfTensors(op)) return *op.scope;
  ModuleScope scope = Shared(Flatten(op.outputs));
  if (!scope && op.Is(Trait::kSendRecv)) scope = Shared(DataInputs(op));
  return scope ? *scope : "";
}

}  // namespace shakedown
