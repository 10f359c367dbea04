// Builds a program by appending ops. Each op is checked and its output types are inferred as it is
// added, so a bad op throws at the call that adds it. The registry must outlive both the builder
// and the program.

#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "graph/op_view.h"
#include "graph/program.h"

namespace shakedown {

// The values given to one input slot.
struct Argument {
  std::string slot;
  Values values;

  Argument(std::string name, ValueId value) : slot(std::move(name)), values{value} {}
  Argument(std::string name, Values list) : slot(std::move(name)), values(std::move(list)) {}
};
using Arguments = std::vector<Argument>;

class Builder {
 public:
  explicit Builder(const OpRegistry& registry, Program start = {});

  const OpRegistry& registry() const { return registry_; }
  const Program& program() const { return program_; }
  // A copy, since adding an op moves the values.
  TensorType TypeOf(ValueId value) const { return program_.type(value); }

  // These apply to the ops added from here on.
  void SetRole(Role role) { role_ = role; }
  void SetCallStack(CallStack call_stack) { call_stack_ = std::move(call_stack); }
  void SetStage(int stage) { stage_ = stage; }
  void SetScope(ModuleScope scope) { scope_ = std::move(scope); }
  const ModuleScope& scope() const { return scope_; }
  void SetRecomputed(bool recomputed) { recomputed_ = recomputed; }
  // Copies all of the settings above from `op`.
  void Follow(const Op& op);

  ValueId Feed(std::string name, TensorType type);
  // The value that a persistable variable has when a run starts.
  ValueId Load(const std::string& name, TensorType type, bool is_parameter = false);
  // Makes `value`, which an op wrote, the variable's value when a run ends.
  void Store(const std::string& name, ValueId value, bool is_parameter = false);
  void Output(ValueId value) { program_.outputs.push_back(value); }
  // Returns `value`. Under a new name it is no longer anything's gradient, unless that is given.
  ValueId Name(ValueId value, std::string name, std::string gradient_of = "");
  // Marks `value` as the gradient of a variable, and names it after that.
  ValueId NameGradient(ValueId value, const std::string& variable) {
    return Name(value, GradName(variable), variable);
  }
  void StopGradient(ValueId value) { program_.values[value].stop_gradient = true; }

  // Makes the op's required outputs and the optional ones listed. The view that it returns is
  // valid until the next op is added.
  OpView Add(std::string_view type, const Arguments& inputs, const Attributes& attributes = {},
             const Strings& optional_outputs = {});
  // Add, returning the first output.
  ValueId Emit(std::string_view type, const Arguments& inputs, const Attributes& attributes = {});

  // Adds an op of `source` again, on other inputs and with `changes` laid over its attributes. If
  // that changes no type or attribute, its outputs need no inference.
  OpView AddCopy(const Program& source, const Op& original, const Arguments& inputs,
                 const Attributes& changes);

  // Ops added between these two form a body instead of joining the program.
  void BeginBody();
  std::vector<Op> EndBody();
  // Runs `body` only when `condition` holds. Each result is the matching `yields` value if it ran
  // and the `old` value if it did not.
  Values AddConditional(ValueId condition, std::vector<Op> body, Values old, Values yields);

  // The ops of the innermost open body, or else those of the program.
  const std::vector<Op>& open_block() const {
    return open_bodies_.empty() ? program_.ops : open_bodies_.back();
  }

  // Sets the attribute that `slot` overrides to the elements of `values`.
  void Fold(const Slot& slot, const Values& values, Attributes& attributes) const;

  // Verifies the program and hands it over.
  Program Finish() &&;
  // The same inside a pass, whose result the pass manager verifies.
  Program FinishUnverified() && { return std::move(program_); }

 private:
  ValueId AddValue(Value value);
  ValueId AddInput(std::string name, TensorType type);
  State& StateNamed(const std::string& name, bool is_parameter);
  void Connect(Op& op, const Arguments& inputs);
  OpView Append(Op op, const Strings& optional_outputs);
  OpView Place(Op op);

  const OpRegistry& registry_;
  Program program_;
  std::vector<std::vector<Op>> open_bodies_;
  std::unordered_map<std::string, size_t> state_index_;
  Role role_ = Role::kForward;
  CallStack call_stack_;
  int stage_ = kAnyStage;
  ModuleScope scope_;
  bool recomputed_ = false;
  int64_t next_random_id_ = 0;
};

// The op's defaults overlaid with `given`, refusing unknown names and values of the wrong kind.
Attributes CompleteAttributes(const OpDef& def, const Attributes& given);

// Refuses a type that no feed or persistable variable may have.
void RequireValidInput(const std::string& name, const TensorType& type);

}  // namespace shakedown
