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
};

enum class Role { kForward, kBackward, kOptimize };

// An op that belongs to no one stage of a pipeline runs in each that needs it.
constexpr int kAnyStage = -1;

// The Python frames that made an op, as Paddle saved them.
using CallStack = std::shared_ptr<const Strings>;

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
  // Only for the passes that divide a program; it is not saved.
  int stage = kAnyStage;
};

// Inputs `Cond` and `Old`, output `Out`. `Out` is `Old` when the body is skipped.
const OpDef& ConditionalDef();
inline bool IsConditional(const Op& op) { return op.def == &ConditionalDef(); }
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

  ValueId last() const { return out == kNoValue ? in : out; }
};

// A program in SSA form. It points into the OpRegistry that it was built with.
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
  // The last version of a variable, or kNoValue.
  ValueId Find(std::string_view variable) const;
};

// Visits ops in program order, a conditional block before its body.
void ForEachOp(const std::vector<Op>& ops, const std::function<void(const Op&)>& visit);

Values Flatten(const std::vector<Values>& slots);
// What an op reads, in its body too; and those of them whose bytes it needs.
Values AllInputs(const Op& op);
Values DataInputs(const Op& op);

// The variable or slot that holds the gradient of another: "w" -> "w@GRAD".
constexpr std::string_view kGradSuffix = "@GRAD";
inline std::string GradName(std::string_view name) { return std::string(name).append(kGradSuffix); }

// Such as "op mul (writes fc_0.tmp_0)", for messages.
std::string Describe(const Program& program, const Op& op);

}  // namespace shakedown
