// Imports tensor arrays, and the stacks on which PIR keeps a block's values for its backward pass.
// Both are lists of values here, so their indices must be known before step 0.

#include <algorithm>

#include "ops/common/convert.h"
#include "tuner/import/paddle/importer.h"

namespace shakedown {

bool ProgramImporter::MayChange(Variable& list) {
  for (size_t depth = list.depth + 1; depth < scopes_.size(); ++depth) {
    if (scopes_[depth].run_by == nullptr) continue;
    list.obstacle =
        fmt::format("the length of tensor array {} depends on the data", list.desc.name);
    // The next iteration would read it.
    if (scopes_[depth].run_by->type == "while") Read(list);
    return false;
  }
  return true;
}

void ProgramImporter::RequireEntries(Variable& array) {
  if (!array.obstacle.empty()) Read(array);
  Require(!array.is_stack, "{} is no tensor array", array.desc.name);
}

int64_t ProgramImporter::KnownIndex(const OpDesc& op, std::string_view slot) {
  const std::optional<Reals> index = state_.known.Elements(Read(OnlyVariable(op, slot)));
  if (!index)
    Fail(ErrorType::kUnimplemented,
         "op {}: an index into a tensor array must be known before the first step", op.type);
  return ConvertNumber<int64_t>(index->front());
}

// Takes an `assign` or a `slice` of an array, and an `assign` of a variable that has an obstacle.
bool ProgramImporter::ImportOnArray(const OpDesc& op) {
  if (op.type != "assign" && op.type != "slice") return false;
  Variable& source = OnlyVariable(op, op.type == "assign" ? "X" : "Input");
  const bool is_array = !source.desc.dtype && source.value == kNoValue;
  if (!is_array && (source.obstacle.empty() || op.type == "slice")) return false;
  Variable& out = OnlyVariable(op, "Out");
  if (op.type == "assign") {
    if (out.desc.persistable) Read(source);
    if (is_array && !MayChange(out)) return true;
    out.list = source.list;
    out.is_stack = source.is_stack;
    out.obstacle = source.obstacle;
    return true;
  }
  RequireEntries(source);
  const SlotValues none;
  const Ints starts =
      PaddleCall(state_, op.type, op.attributes, none, op.outputs).IntList("starts");
  if (!out.desc.dtype || op.inputs.size() > 1 || starts.size() != 1)
    Fail(ErrorType::kUnimplemented, "op slice takes only one known entry of a tensor array");
  const Expr entry = ExprOf(source.list[NormalizeAxis(starts[0], std::ssize(source.list))]);
  Write(out, state_.bounds.WithLengths(entry, state_.bounds.LengthsOf(entry)).id());
  return true;
}

void ProgramImporter::ImportArrayOp(const OpDesc& op) {
  const bool writes = op.type == "write_to_array" || op.type == "create_array";
  Variable& array = OnlyVariable(op, writes ? "Out" : "X");
  Require(!array.desc.dtype, "op {}: {} is no tensor array", op.type, array.desc.name);
  if (writes && !MayChange(array)) return;
  if (op.type == "create_array") return array.list.clear();
  RequireEntries(array);
  const int64_t size = std::ssize(array.list);
  const size_t first = builder_.open_block().size();
  if (writes) {
    const int64_t index = KnownIndex(op, "I");
    Require(index >= 0 && index <= size, "op {}: index {} would leave a gap in an array of {}",
            op.type, index, size);
    array.list.resize(std::max(size, index + 1));
    array.list[index] = Read(OnlyVariable(op, "X"));
  } else if (op.type == "lod_array_length") {
    Write(OnlyVariable(op, "Out"), state_.exprs.Indices({size}, {1}).id());
  } else if (op.type == "read_from_array") {
    const int64_t index = KnownIndex(op, "I");
    Require(index >= 0 && index < size, "op {}: an array of {} has no entry {}", op.type, size,
            index);
    const ValueId entry = builder_.Emit("assign", {{"X", array.list[index]}});
    Analyze(first, true);
    Write(OnlyVariable(op, "Out"), entry);
  } else {
    const SlotValues entries = {{"X", array.list}};
    const SlotNames result = {{"Out", {""}}};
    const std::string concat = "concat";
    Require(size > 0, "op {}: the array is empty", op.type);
    const auto first_new = static_cast<ValueId>(builder_.program().values.size());
    PaddleCall call(state_, concat, op.attributes, entries, result);
    ValueId joined = kNoValue;
    if (const PaddleLowering* const lowering = PaddleLowerings::All().Find(call);
        lowering != nullptr && !call.Flag("use_stack")) {
      lowering->lower(call);
      joined = call.Finish(first_new).at("Out").front();
      Analyze(first, !lowering->sets_lengths);
    } else {
      joined = call.Plain(call.Flag("use_stack") ? "stack" : concat, {{"X", array.list}})[0].id();
      Analyze(first, true);
    }
    Write(OnlyVariable(op, "Out"), joined);
    if (op.outputs.contains("OutIndex"))
      OnlyVariable(op, "OutIndex").obstacle = "output OutIndex of a tensor array is not supported";
  }
}

// A value keeps its identity on a stack, so a gradient op that pops it finds its forward op.
void ProgramImporter::ImportStackOp(const OpDesc& op) {
  Variable& stack = OnlyVariable(op, "Stack");
  if (!stack.obstacle.empty() || (op.type == "tuple_pop" && !MayChange(stack)))
    Fail(ErrorType::kUnimplemented,
         "a gradient through a conditional or a loop that depends on the data is not supported");
  if (op.type == "has_elements")
    return Write(OnlyVariable(op, "Out"),
                 state_.known.Constant({DType::kBool, {1}}, {stack.list.empty() ? 0.0 : 1.0}));
  const OpDesc::Slots& slots = op.type == "tuple_push" ? op.inputs : op.outputs;
  const auto names = slots.find(op.type == "tuple_push" ? "X" : "Out");
  if (names == slots.end()) return;
  if (op.type == "tuple_push") {
    if (!MayChange(stack)) return;
    stack.is_stack = true;
    for (const std::string& name : names->second) {
      Variable& variable = Lookup(name);
      stack.list.push_back(variable.obstacle.empty() && variable.desc.dtype ? Read(variable)
                                                                            : kNoValue);
    }
    return;
  }
  Require(stack.list.size() >= names->second.size(), "op tuple_pop: the stack is empty");
  const size_t first = stack.list.size() - names->second.size();
  for (size_t i = first; i < stack.list.size(); ++i) {
    Variable& variable = Lookup(names->second[i - first]);
    Bind(variable, stack.list[i]);
    if (stack.list[i] == kNoValue)
      variable.obstacle = "only tensors are supported on the stack of a backward pass";
  }
  stack.list.resize(first);
}

}  // namespace shakedown
