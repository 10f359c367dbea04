#include "tuner/import/paddle/import_rules.h"

#include <algorithm>

#include "tuner/import/paddle/fused_variables.h"

namespace shakedown {
namespace {

const ImportRules& AllImportRules() {
  static const ImportRules rules = [] {
    ImportRules all;
    AddParallelImportRules(all);
    AddTrainingImportRules(all);
    return all;
  }();
  return rules;
}

void RequirePlain(const OpDesc& op, const std::string& attribute) {
  if (std::ranges::count(op.opaque_attributes, attribute) == 0) return;
  Fail(ErrorType::kUnimplemented, "op {}: attribute {} is not a plain value", op.type, attribute);
}

}  // namespace

int64_t OpImport::GroupSize(int64_t group_id) const {
  const auto found = context_.group_sizes.find(group_id);
  if (found == context_.group_sizes.end()) {
    Fail(ErrorType::kNotFound, "op {}: this rank has no process group with ring id {}", op_.type,
         group_id);
  }
  return found->second;
}

ValueId OpImport::Input(std::string_view slot) const {
  const auto found = inputs_.find(slot);
  Require(found != inputs_.end() && found->second.size() == 1, "op {} takes one {}", op_.type,
          slot);
  return found->second.front();
}

ValueId OpImport::Take(std::string_view slot) {
  const ValueId value = Input(slot);
  inputs_.erase(inputs_.find(slot));
  return value;
}

void OpImport::RenameInput(const std::string& from, std::string to) {
  if (auto slot = inputs_.extract(from)) inputs_[std::move(to)] = std::move(slot.mapped());
}

void OpImport::RenameOutput(const std::string& from, const std::string& to) {
  if (auto slot = op_.outputs.extract(from)) {
    op_.outputs[to] = std::move(slot.mapped());
    saved_outputs_[to] = from;
  }
}

Attribute OpImport::Find(const std::string& name, Attribute fallback) const {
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

OpImport::Slots OpImport::As(std::string_view type) {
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

void OpImport::RequireAllTaken() const {
  if (inputs_.empty()) return;
  Fail(ErrorType::kUnimplemented, "op {}: input {} is not supported", op_.type,
       inputs_.begin()->first);
}

const ImportRule* FindImportRule(std::string_view type) {
  const auto found = AllImportRules().find(type);
  return found == AllImportRules().end() ? nullptr : &found->second;
}

Strings RewrittenOps() {
  Strings types = {std::string(kCoalesceTensor)};
  for (const auto& [type, rule] : AllImportRules()) types.push_back(type);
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
