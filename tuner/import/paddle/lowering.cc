#include "tuner/import/paddle/lowering.h"

#include <algorithm>

#include "tuner/import/paddle/fused_variables.h"

namespace shakedown {
namespace {

const LoweringRules& AllLowerings() {
  static const LoweringRules rules = [] {
    LoweringRules all;
    AddParallelLowerings(all);
    AddTrainingLowerings(all);
    return all;
  }();
  return rules;
}

void RequirePlain(const OpDesc& op, const std::string& attribute) {
  if (std::ranges::count(op.opaque_attributes, attribute) == 0) return;
  Fail(ErrorType::kUnimplemented, "op {}: attribute {} is not a plain value", op.type, attribute);
}

}  // namespace

int64_t Lowering::GroupSize(int64_t ring) const {
  const auto found = surroundings_.group_sizes.find(ring);
  if (found == surroundings_.group_sizes.end()) {
    Fail(ErrorType::kNotFound, "op {}: this rank has no process group with ring id {}", op_.type,
         ring);
  }
  return found->second;
}

ValueId Lowering::Input(std::string_view slot) const {
  const auto found = inputs_.find(slot);
  Require(found != inputs_.end() && found->second.size() == 1, "op {} takes one {}", op_.type,
          slot);
  return found->second.front();
}

ValueId Lowering::Take(std::string_view slot) {
  const ValueId value = Input(slot);
  inputs_.erase(inputs_.find(slot));
  return value;
}

void Lowering::RenameInput(const std::string& from, std::string to) {
  if (auto slot = inputs_.extract(from)) inputs_[std::move(to)] = std::move(slot.mapped());
}

void Lowering::RenameOutput(const std::string& from, const std::string& to) {
  if (auto slot = op_.outputs.extract(from)) {
    op_.outputs[to] = std::move(slot.mapped());
    saved_outputs_[to] = from;
  }
}

Attribute Lowering::Find(const std::string& name, Attribute fallback) const {
  RequirePlain(op_, name);
  const auto found = op_.attributes.find(name);
  if (found == op_.attributes.end()) return fallback;
  std::optional<Attribute> converted = Convert(found->second, fallback);
  if (!converted) {
    Fail(ErrorType::kInvalidArgument, "op {}: attribute {} takes a value like {}, not {}", op_.type,
         name, ToString(fallback), ToString(found->second));
  }
  return *std::move(converted);
}

Lowering::Slots Lowering::As(std::string_view type) {
  const OpDef& def = builder_.registry().Get(type);
  Arguments inputs;
  for (const auto& [slot, values] : inputs_) inputs.emplace_back(slot, values);
  Strings slots;
  for (const auto& [slot, names] : op_.outputs) {
    if (FindSlot(def.outputs, slot) < 0) {
      Fail(ErrorType::kUnimplemented, "op {}: output {} is not supported", op_.type, slot);
    }
    slots.push_back(slot);
  }
  const OpView added = builder_.Add(def.name, inputs, AttributesThatMatter(op_, def), slots);
  added_ = added.attributes();
  Slots outputs;
  for (const std::string& slot : slots) {
    outputs[saved_outputs_.try_emplace(slot, slot).first->second] = added.Operands(slot);
  }
  return outputs;
}

void Lowering::RequireAllTaken() const {
  if (inputs_.empty()) return;
  Fail(ErrorType::kUnimplemented, "op {}: input {} is not supported", op_.type,
       inputs_.begin()->first);
}

const LoweringRule* FindLowering(std::string_view type) {
  const auto found = AllLowerings().find(type);
  return found == AllLowerings().end() ? nullptr : &found->second;
}

Strings LoweredOps() {
  Strings types = {std::string(kCoalesceTensor)};
  for (const auto& [type, rule] : AllLowerings()) types.push_back(type);
  std::ranges::sort(types);
  return types;
}

Attributes AttributesThatMatter(const OpDesc& op, const OpDef& def) {
  const auto matters = [&](const std::string& name) {
    return def.defaults.contains(name) || def.fixed.contains(name);
  };
  for (const std::string& name : op.opaque_attributes) {
    if (matters(name)) RequirePlain(op, name);
  }
  Attributes attributes;
  for (const auto& entry : op.attributes) {
    if (matters(entry.first)) attributes.insert(entry);
  }
  return attributes;
}

}  // namespace shakedown
