// Defines the IR. A program is a list of ops in SSA form over tensors with static shapes, together
// with its feeds, outputs and persistable variables. It points into the OpRegistry that it was
// built with, which must outlive it.

#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/attribute.h"
#include "graph/op_def.h"
#include "graph/tensor_type.h"

namespace shakedown {

using ValueId = int;
using Values = std::vector<ValueId>;
constexpr ValueId kNoValue = -1;

// A tensor that is written exactly once.
struct Value {
  // The variable that it is a version of. Several values may share a name.
  std::string name;
  TensorType type;
  // The elements, where they follow from shapes and attributes alone.
  std::optional<Ints> contents;
  // The backward pass treats it as a constant. On a parameter, this means that it is frozen.
  bool stop_gradient = false;
  // The variable whose gradient this is; empty if it is none.
  std::string gradient_of;
  // Only in a step that is unrolled over micro-batches. The last micro-batch keeps the program's
  // own values. Each earlier one has copies, which name their original and their micro-batch.
  ValueId copy_of = kNoValue;
  int micro_batch = 0;
};

enum class Role { kForward, kBackward, kOptimize };

// An op that belongs to no one stage of a pipeline runs in each that needs it.
constexpr int kAnyStage = -1;

// The Python frames that made an op, as Paddle saved them.
using CallStack = std::shared_ptr<const Strings>;

// The module that an op belongs to, such as "layers.3.mlp". Null where there is none.
using ModuleScope = std::shared_ptr<const std::string>;

struct Op {
  const OpDef* def = nullptr;
  // A list of values for each of the definition's slots, in its order.
  std::vector<Values> inputs;
  std::vector<Values> outputs;
  // Complete: the defaults are filled in.
  Attributes attributes;
  Role role = Role::kForward;
  CallStack call_stack;
  // For a conditional block: what runs when `Cond` holds, and what `Out` then becomes.
  std::vector<Op> body;
  Values yields;
  // The pipeline stage that runs it.
  int stage = kAnyStage;
  ModuleScope scope;
  // The backward pass repeats this forward op, in place of keeping its result.
  bool recomputed = false;

  bool Is(Trait trait) const { return def->traits.Has(trait); }
};

// Inputs `Cond` and `Old`, output `Out`. `Out` is `Old` when the body is skipped.
const OpDef& ConditionalDef();
inline bool IsConditional(const Op& op) { return op.def == &ConditionalDef(); }
// A conditional block whose body starts with the op `loop_arguments` is a while loop. That op gives
// `Old` in the first iteration and the yields after it. The body repeats while the first yield
// holds.
inline bool IsLoop(const Op& op) {
  return !op.body.empty() && op.body.front().Is(Trait::kLoopArguments);
}
constexpr int kMaxBlockDepth = 64;

// A persistable variable, which lives on from one run of a program to the next.
struct State {
  std::string name;
  // Its value when a run starts; kNoValue if the program only writes it.
  ValueId in = kNoValue;
  // Its value when a run ends; kNoValue if the program only reads it.
  ValueId out = kNoValue;
  bool is_parameter = false;
  // Kept in host memory, which the device reaches over its bus.
  bool on_host = false;
  // A tied weight that an earlier pipeline stage holds too. That stage reports it.
  bool is_tied_copy = false;

  ValueId last() const { return out == kNoValue ? in : out; }
};

struct Program {
  std::vector<Value> values;
  // Values that the caller provides before each run.
  Values feeds;
  std::vector<State> state;
  std::vector<Op> ops;
  // Values that the caller can read after a run.
  Values outputs;

  const TensorType& type(ValueId value) const { return values[value].type; }
  const std::string& name(ValueId value) const { return values[value].name; }
  // Whether it is a parameter that is not frozen.
  bool IsTrainable(const State& variable) const {
    return variable.is_parameter && variable.in != kNoValue && !values[variable.in].stop_gradient;
  }
  // The last version of a variable, or kNoValue.
  ValueId Find(std::string_view variable) const;
};

// Visits ops in program order, a conditional block before its body.
void ForEachOp(const std::vector<Op>& ops, const std::function<void(const Op&)>& visit);

// Calls `renumber` on every value id in the op, its body included.
void RenumberValues(Op& op, const std::function<void(ValueId&)>& renumber);

Values Flatten(const std::vector<Values>& slots);
// What an op reads, in its body too; and those of them whose bytes it needs.
Values AllInputs(const Op& op);
Values DataInputs(const Op& op);

// The name of the variable or slot that holds the gradient of another: "w" -> "w@GRAD". Only
// importers may read it back; passes use Value::gradient_of.
constexpr std::string_view kGradSuffix = "@GRAD";
inline std::string GradName(std::string_view name) { return std::string(name).append(kGradSuffix); }

// Such as "op mul (writes fc_0.tmp_0) in layers.3.mlp", for messages.
std::string Describe(const Program& program, const Op& op);

}  // namespace shakedown
