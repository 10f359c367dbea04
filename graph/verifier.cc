#include "graph/verifier.h"

#include <set>

#include "graph/op_view.h"

namespace shakedown {
namespace {

class Verifier {
 public:
  // The inferred contents go to `known`, if that is given. It must be the program's own values.
  explicit Verifier(const Program& program, std::vector<Value>* known = nullptr)
      : program_(program), known_(known), status_(program.values.size(), Status::kUnwritten) {}

  void Run() {
    for (const ValueId feed : program_.feeds) Write(feed, Status::kGiven);
    for (const State& state : program_.state) {
      if (state.in != kNoValue) Write(state.in, Status::kGiven);
    }
    CheckBlock(program_.ops, false);
    for (const ValueId output : program_.outputs) Read(output);
    CheckState();
  }

 private:
  enum class Status { kUnwritten, kGiven, kWritten, kOutOfScope };

  Status& StatusOf(ValueId value) {
    Require(value >= 0 && value < std::ssize(status_), "there is no value {}", value);
    return status_[value];
  }

  void Write(ValueId value, Status status) {
    const Status before = std::exchange(StatusOf(value), status);
    Require(before == Status::kUnwritten, "{} is written twice", program_.name(value));
  }

  void Read(ValueId value) {
    const Status status = StatusOf(value);
    Require(status != Status::kUnwritten, "{} is read before it is written", program_.name(value));
    Require(status != Status::kOutOfScope, "{} is read outside the block that writes it",
            program_.name(value));
  }

  void CheckBlock(const std::vector<Op>& ops, bool is_body) {
    for (const Op& op : ops) {
      Require(op.def != nullptr, "an op has no definition");
      Require(!op.Is(Trait::kLoopArguments) || (is_body && &op == ops.data()),
              "op {} must be the first of a loop's body", op.def->name);
      try {
        CheckOp(op);
      } catch (...) {
        throw CurrentError().In("op " + op.def->name);
      }
    }
  }

  void CheckOp(const Op& op) {
    Require(op.inputs.size() == op.def->inputs.size() &&
                op.outputs.size() == op.def->outputs.size() &&
                op.attributes.size() == op.def->defaults.size(),
            "its slots or attributes are not those of its definition");
    for (const Values& slot : op.inputs) {
      for (const ValueId input : slot) Read(input);
    }
    if (IsConditional(op)) CheckBody(op);
    for (const Values& slot : op.outputs) {
      for (const ValueId output : slot) Write(output, Status::kWritten);
    }

    const std::vector<std::vector<Value>> inferred = Inference::Run(program_, op);
    for (size_t slot = 0; slot < inferred.size(); ++slot) {
      const Values& outputs = op.outputs[slot];
      if (outputs.empty() && op.def->outputs[slot].optional) continue;
      Require(outputs.size() == inferred[slot].size(), "output {} must have {} tensor(s), not {}",
              op.def->outputs[slot].name, inferred[slot].size(), outputs.size());
      for (size_t i = 0; i < outputs.size(); ++i) {
        RequireType(outputs[i], inferred[slot][i].type);
        if (known_ != nullptr) (*known_)[outputs[i]].contents = inferred[slot][i].contents;
      }
    }
  }

  void CheckBody(const Op& op) {
    CheckBlock(op.body, true);
    const Values& old = OpView(program_, op).Operands("Old");
    Require(op.yields.size() == old.size(), "it yields {} value(s) for {} result(s)",
            op.yields.size(), old.size());
    for (size_t i = 0; i < old.size(); ++i) {
      Read(op.yields[i]);
      RequireType(op.yields[i], program_.type(old[i]));
    }
    if (IsLoop(op)) CheckLoop(op, old);
    for (const Op& inner : op.body) {
      for (const ValueId value : Flatten(inner.outputs)) StatusOf(value) = Status::kOutOfScope;
    }
  }

  void CheckLoop(const Op& op, const Values& carried) const {
    const Values& arguments = op.body.front().outputs[0];
    Require(arguments.size() == carried.size(), "it carries {} value(s), but its body takes {}",
            carried.size(), arguments.size());
    for (size_t i = 0; i < carried.size(); ++i)
      RequireType(arguments[i], program_.type(carried[i]));
    const TensorType& condition = program_.type(carried.front());
    Require(condition.dtype == DType::kBool && condition.elements() == 1,
            "the first value that a loop carries must be its condition, not {}",
            ToString(condition));
    ForEachOp(op.body, [](const Op& inner) {
      if (!inner.def->random && !inner.Is(Trait::kCollective)) return;
      // Random numbers are keyed by the op and the step, so each iteration would get the same.
      if (inner.attributes.contains("is_test") && AttributeView(inner.attributes).Bool("is_test"))
        return;
      Fail(ErrorType::kUnimplemented,
           "op {} is not supported in a loop whose length depends on the data", inner.def->name);
    });
  }

  void CheckState() {
    std::set<std::string_view> names;
    const std::set<ValueId> outputs(program_.outputs.begin(), program_.outputs.end());
    for (const State& state : program_.state) {
      Require(names.insert(state.name).second, "variable {} is declared twice", state.name);
      Read(state.last());
      Require(program_.name(state.last()) == state.name, "variable {} ends as a value named {}",
              state.name, program_.name(state.last()));
      if (state.out == kNoValue) continue;
      Require(program_.type(state.out).elements() > 0, "variable {} holds no data", state.name);
      Require(StatusOf(state.out) == Status::kWritten, "no op writes the new value of {}",
              state.name);
      Require(!outputs.contains(state.in), "the old value of {} cannot be an output", state.name);
      if (state.in != kNoValue && !program_.type(state.in).Holds(program_.type(state.out))) {
        RequireType(state.out, program_.type(state.in));
      }
    }
  }

  void RequireType(ValueId value, const TensorType& type) const {
    if (program_.type(value) == type) return;
    Fail(ErrorType::kInvalidArgument, "{} is {} but must be {}", program_.name(value),
         ToString(program_.type(value)), ToString(type));
  }

  const Program& program_;
  std::vector<Value>* known_;
  std::vector<Status> status_;
};

}  // namespace

void Verify(const Program& program) { Verifier(program).Run(); }

void VerifyAndFoldShapes(Program& program) { Verifier(program, &program.values).Run(); }

}  // namespace shakedown
