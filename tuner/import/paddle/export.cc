#include "tuner/import/paddle/export.h"

#include <set>
#include <unordered_set>

#include "graph/half_float.h"
#include "graph/op_view.h"

namespace shakedown {
namespace {

int64_t BitsOf(Role role) {
  return role == Role::kForward ? 0 : role == Role::kBackward ? kRoleBackward : kRoleOptimize;
}

// A variable name for each value. No two values share one, except that a persistable variable's
// new value takes its name where nothing reads the old value afterwards.
Strings VariableNames(const Program& program) {
  // Positions count top-level ops. A block's results are first written before its body runs.
  std::vector<int64_t> last_read(program.values.size(), -1);
  std::vector<int64_t> written(program.values.size(), -1);
  for (int64_t i = 0; i < std::ssize(program.ops); ++i) {
    const Op& op = program.ops[i];
    for (const ValueId value : Flatten(op.inputs)) last_read[value] = IsConditional(op) ? i + 1 : i;
    for (const ValueId value : op.yields) last_read[value] = i + 1;
    ForEachOp(op.body, [&](const Op& inner) {
      for (const ValueId value : Flatten(inner.inputs)) last_read[value] = i + 1;
      for (const ValueId value : inner.yields) last_read[value] = i + 1;
    });
    for (const ValueId value : Flatten(op.outputs)) written[value] = i;
  }

  Strings names(program.values.size());
  std::unordered_set<std::string> taken;
  for (const State& state : program.state) {
    taken.insert(state.name);
    if (state.in != kNoValue) names[state.in] = state.name;
    if (state.out == kNoValue) continue;
    if (state.in == kNoValue || last_read[state.in] <= written[state.out]) {
      names[state.out] = state.name;
    }
  }
  const auto name = [&](ValueId value) {
    if (!names[value].empty()) return;
    names[value] = program.name(value);
    while (names[value].empty() || !taken.insert(names[value]).second) {
      names[value] += fmt::format("@RENAME@{}", value);
    }
  };
  for (const ValueId feed : program.feeds) name(feed);
  for (auto value = static_cast<ValueId>(names.size()) - 1; value >= 0; --value) name(value);
  return names;
}

// Paddle's assign_value has a list for each type, and no tensor.
void ListConstant(Attributes& attributes) {
  const auto entry = attributes.extract("tensor");
  const HostTensor* const constant = entry ? std::get<Constant>(entry.mapped()).get() : nullptr;
  if (constant == nullptr) return;
  const HostTensor tensor = Upcast(*constant);
  VisitDType(tensor.type.dtype, [&]<typename T>(T) {
    const std::span<const T> numbers = tensor.As<T>();
    if constexpr (std::is_floating_point_v<T>) {
      attributes[sizeof(T) == 4 ? "fp32_values" : "fp64_values"] =
          Reals(numbers.begin(), numbers.end());
    } else {
      const char* const list = std::is_same_v<T, bool> ? "bool_values"
                               : sizeof(T) == 8        ? "int64_values"
                                                       : "int32_values";
      attributes[list] = Ints(numbers.begin(), numbers.end());
    }
  });
}

class Exporter {
 public:
  explicit Exporter(const Program& program) : program_(program), names_(VariableNames(program)) {
    desc_.blocks.emplace_back();
  }

  ProgramDesc Run() && {
    for (const State& state : program_.state) {
      const TensorType& type = program_.type(state.in == kNoValue ? state.out : state.in);
      declared_.insert(state.name);
      desc_.blocks[0].vars.push_back(
          {state.name, Code(type.dtype), type.shape, 0, true, state.is_parameter,
           state.in != kNoValue && program_.values[state.in].stop_gradient});
    }
    for (const ValueId feed : program_.feeds) Declare(0, feed);
    ExportBlock(program_.ops, 0);
    for (const State& state : program_.state) {
      if (state.out != kNoValue) Assign(0, names_[state.out], state.name, Role::kOptimize);
    }
    return std::move(desc_);
  }

 private:
  void Declare(int block, ValueId value) {
    if (!declared_.insert(names_[value]).second) return;
    const TensorType& type = program_.type(value);
    desc_.blocks[block].vars.push_back({.name = names_[value],
                                        .dtype = Code(type.dtype),
                                        .dims = type.shape,
                                        .stop_gradient = program_.values[value].stop_gradient});
  }

  Strings Names(const Values& values) const {
    Strings names;
    for (const ValueId value : values) names.push_back(names_[value]);
    return names;
  }

  OpDesc::Slots Slots(const std::vector<Slot>& slots, const std::vector<Values>& values) const {
    OpDesc::Slots named;
    for (size_t i = 0; i < slots.size(); ++i) {
      if (!values[i].empty()) named[slots[i].name] = Names(values[i]);
    }
    return named;
  }

  void Assign(int block, const std::string& from, const std::string& to, Role role) {
    if (from == to) return;
    desc_.blocks[block].ops.push_back(
        {"assign", {{"X", {from}}}, {{"Out", {to}}}, {{"op_role", BitsOf(role)}}});
  }

  void ExportBlock(const std::vector<Op>& ops, int block) {
    for (const Op& op : ops) {
      for (const ValueId value : Flatten(op.outputs)) Declare(block, value);
      OpDesc desc = IsConditional(op) ? ExportConditional(op, block)
                                      : OpDesc{op.def->name, Slots(op.def->inputs, op.inputs),
                                               Slots(op.def->outputs, op.outputs), op.attributes};
      ListConstant(desc.attributes);
      desc.attributes["op_role"] = BitsOf(op.role);
      if (op.call_stack) desc.attributes["op_callstack"] = *op.call_stack;
      desc_.blocks[block].ops.push_back(std::move(desc));
    }
  }

  OpDesc ExportConditional(const Op& op, int block) {
    const OpView view(program_, op);
    const Strings results = Names(view.Operands("Out"));
    const auto body = static_cast<int>(desc_.blocks.size());
    desc_.blocks.push_back({.parent = block});
    ExportBlock(op.body, body);
    for (size_t i = 0; i < results.size(); ++i) {
      Assign(block, names_[view.Operands("Old")[i]], results[i], op.role);
      Assign(body, names_[op.yields[i]], results[i], op.role);
    }

    // Paddle frees a variable after its last listed reader, so the block lists what it reads.
    std::set<std::string> reads;
    for (const OpDesc& inner : desc_.blocks[body].ops) {
      for (const auto& [slot, names] : inner.inputs) reads.insert(names.begin(), names.end());
    }
    for (const VarDesc& local : desc_.blocks[body].vars) reads.erase(local.name);
    const std::string scope = fmt::format("@BLOCK_SCOPE@{}", body);
    desc_.blocks[block].vars.push_back({.name = scope});
    return {.type = op.def->name,
            .inputs = {{"Cond", Names(view.Operands("Cond"))},
                       {"Input", Strings(reads.begin(), reads.end())}},
            .outputs = {{"Out", results}, {"Scope", {scope}}},
            .attributes = {{"is_scalar_condition", true}},
            .sub_block = body};
  }

  const Program& program_;
  Strings names_;
  std::unordered_set<std::string> declared_;
  ProgramDesc desc_;
};

}  // namespace

ProgramDesc Export(const Program& program) { return Exporter(program).Run(); }

}  // namespace shakedown
