#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "graph/builder.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {

// One of a saved program's ops on its way into ours. A rule changes its inputs and attributes, or
// writes it as other ops.
class OpImport {
 public:
  using Slots = std::map<std::string, Values, std::less<>>;

  // What the rules know of the rest of the program.
  struct ImportContext {
    // By group id.
    std::map<int64_t, int64_t> group_sizes;
    // By the value of a `seed` op: the `random_id` of the ops that take it.
    std::map<ValueId, int64_t> random_ids;
    // The ops after this one in its block.
    std::span<const OpDesc> following;
  };

  OpImport(Builder& builder, OpDesc op, Slots inputs, ImportContext& context)
      : builder_(builder), op_(std::move(op)), inputs_(std::move(inputs)), context_(context) {}

  Builder& builder() { return builder_; }
  const OpDesc& desc() const { return op_; }
  ImportContext& context() { return context_; }
  int64_t GroupSize(int64_t group_id) const;

  bool Has(std::string_view slot) const { return inputs_.contains(slot); }
  ValueId Input(std::string_view slot) const;
  // The same, and removes it.
  ValueId Take(std::string_view slot);
  void SetInput(const std::string& slot, ValueId value) { inputs_[slot] = {value}; }
  // Each passes when there is no such slot.
  void RenameInput(const std::string& from, std::string to);
  void RenameOutput(const std::string& from, const std::string& to);
  // The rule gives this output itself.
  void Withhold(const std::string& output) { op_.outputs.erase(output); }

  // An attribute as the kind that `fallback` is.
  template <typename T>
  T Get(const std::string& name, T fallback) const {
    return std::get<T>(Find(name, std::move(fallback)));
  }
  int64_t Int(const std::string& name, int64_t fallback) const { return Get(name, fallback); }
  void Set(const std::string& name, Attribute value) { op_.attributes[name] = std::move(value); }

  // Adds the op as it now stands, as one of this type, and returns its outputs.
  Slots As(std::string_view type);
  // The complete attributes of the op that As added.
  const Attributes& added() const { return added_; }
  ValueId Emit(std::string_view type, const Arguments& inputs, const Attributes& attributes = {}) {
    return builder_.Emit(type, inputs, attributes);
  }
  // Refuses the inputs that are left.
  void RequireAllTaken() const;

 private:
  Attribute Find(const std::string& name, Attribute fallback) const;

  Builder& builder_;
  OpDesc op_;
  Slots inputs_;
  ImportContext& context_;
  // From our name for an output to the saved op's.
  std::map<std::string, std::string> saved_outputs_;
  Attributes added_;
};

// Returns the values of the saved op's outputs, each a new one.
using ImportRule = std::function<OpImport::Slots(OpImport&)>;
using ImportRules = std::map<std::string, ImportRule, std::less<>>;

void AddParallelImportRules(ImportRules& rules);
void AddTrainingImportRules(ImportRules& rules);

// Null if ops of this type come in as they are.
const ImportRule* FindImportRule(std::string_view type);
// The op types that import rewrites, sorted. Some of them also have a definition.
Strings RewrittenOps();

// Paddle stores dozens of attributes that only steer its own back ends.
Attributes AttributesThatMatter(const OpDesc& op, const OpDef& def);

}  // namespace shakedown
