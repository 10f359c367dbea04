#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "base/strings.h"
#include "graph/op_view.h"
#include "graph/text_form.h"

namespace shakedown {
namespace {

bool NeedsNoQuotes(const std::string& name) {
  return !name.empty() && std::ranges::all_of(name, [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '_' || c == '.' || c == '@';
  });
}

class Printer {
 public:
  explicit Printer(const Program& program) : program_(program), spelling_(program.values.size()) {}

  std::string Run() && {
    for (const ValueId feed : program_.feeds) text_ += "feed " + Define(feed) + "\n";
    for (const State& state : program_.state) {
      if (state.in == kNoValue) continue;
      text_ += (state.is_parameter ? "param " : "state ") + Define(state.in) + "\n";
    }
    PrintBlock(program_.ops, "");
    for (const State& state : program_.state) {
      if (state.out == kNoValue) continue;
      const bool new_parameter = state.is_parameter && state.in == kNoValue;
      text_ += (new_parameter ? "store param " : "store ") + spelling_[state.out] + "\n";
    }
    for (const ValueId output : program_.outputs) text_ += "output " + spelling_[output] + "\n";
    return std::move(text_);
  }

 private:
  std::string Define(ValueId value) {
    const std::string& name = program_.name(value);
    spelling_[value] = "%" + (NeedsNoQuotes(name) ? name : Quoted(name));
    if (const int version = versions_[name]++; version > 0) {
      spelling_[value] += fmt::format("#{}", version);
    }
    return spelling_[value] + ": " + ToString(program_.type(value));
  }

  std::string List(const Values& values, bool define) {
    Strings parts;
    for (const ValueId value : values) parts.push_back(define ? Define(value) : spelling_[value]);
    return Join(parts);
  }

  std::string SlotList(const std::vector<Slot>& slots, const std::vector<Values>& values,
                       bool define) {
    Strings parts;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (values[i].empty()) continue;
      const std::string list = List(values[i], define);
      parts.push_back(slots[i].name + "=" + (slots[i].variadic ? "[" + list + "]" : list));
    }
    return Join(parts);
  }

  void PrintOp(const Op& op) {
    text_ += fmt::format("{}({})", op.def->name, SlotList(op.def->inputs, op.inputs, false));
    Strings changed;
    for (const auto& [name, value] : op.attributes) {
      if (value != op.def->defaults.at(name)) changed.push_back(name + "=" + ToString(value));
    }
    if (!changed.empty()) text_ += " {" + Join(changed) + "}";
    text_ += fmt::format(" -> ({})", SlotList(op.def->outputs, op.outputs, true));
  }

  void PrintConditional(const OpView& op, const std::string& indent) {
    text_ += fmt::format("if {} {{\n", spelling_[op.Operand("Cond")]);
    PrintBlock(op.op().body, indent + "  ");
    text_ += fmt::format("{0}  yield [{1}]\n{0}}} else [{2}]", indent, List(op.op().yields, false),
                         List(op.Operands("Old"), false));
    text_ += fmt::format(" -> [{}]", List(op.Operands("Out"), true));
  }

  void PrintBlock(const std::vector<Op>& ops, const std::string& indent) {
    for (const Op& op : ops) {
      text_ += indent;
      IsConditional(op) ? PrintConditional({program_, op}, indent) : PrintOp(op);
      if (op.role == Role::kBackward) text_ += " @backward";
      if (op.role == Role::kOptimize) text_ += " @optimize";
      if (op.recomputed) text_ += " @recomputed";
      if (op.stage != kAnyStage) text_ += fmt::format(" @stage({})", op.stage);
      if (op.scope) text_ += fmt::format(" @scope({})", Quoted(*op.scope));
      text_ += "\n";
    }
  }

  const Program& program_;
  Strings spelling_;
  std::unordered_map<std::string, int> versions_;
  std::string text_;
};

}  // namespace

std::string ToText(const Program& program) { return Printer(program).Run(); }

}  // namespace shakedown
