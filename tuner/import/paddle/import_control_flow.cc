// Imports conditionals and while loops. One whose condition is known before step 0 is inlined, left
// out or unrolled. The rest become the IR's conditional blocks and loops.

#include <algorithm>
#include <utility>

#include "tuner/import/paddle/importer.h"

namespace shakedown {
namespace {

// Past this, a loop goes on as one whose length the step decides.
constexpr int kMostUnrolledIterations = 4096;

// The type that holds the results of either of two branches, and which of its sizes vary.
class JoinedType {
 public:
  JoinedType(BoundedShapes& bounds, const Expr& a, const Expr& b)
      : bounds_(bounds), shape_(a.shape()), varies_(a.rank()) {
    if (a.dtype() != b.dtype() || (a.rank() != b.rank() && a.elements() * b.elements() != 1)) {
      obstacle = fmt::format("one branch gives {} and the other {}",
                             ToString(TensorType{a.dtype(), a.shape()}),
                             ToString(TensorType{b.dtype(), b.shape()}));
    }
    for (int dim = 0; a.rank() == b.rank() && dim < a.rank(); ++dim) {
      shape_[dim] = std::max(a.size(dim), b.size(dim));
      varies_[dim] =
          a.size(dim) != b.size(dim) || bounds.LengthsOf(a)[dim] || bounds.LengthsOf(b)[dim];
    }
  }

  // A branch's result, padded, and then each of its lengths.
  Values Parts(const Expr& x) const {
    Expr padded = x.elements() == Elements(shape_) ? Reshape(x, shape_) : x;
    Values parts = {kNoValue};
    for (int dim = 0; dim < std::ssize(shape_); ++dim) {
      if (!varies_[dim]) continue;
      parts.push_back(bounds_.Length(x, dim).id());
      padded = Pad(padded, dim, 0, shape_[dim] - padded.size(dim));
    }
    parts[0] = padded.id();
    return parts;
  }

  // The reverse of Parts. It moves `next` past the values that it takes.
  ValueId Whole(ExprBuilder& builder, Values::const_iterator& next) const {
    const Expr padded(builder, *next++);
    Exprs lengths;
    for (const bool varies : varies_) lengths.push_back(varies ? Expr(builder, *next++) : Expr());
    return std::ranges::count(varies_, true) == 0 ? padded.id()
                                                  : bounds_.WithLengths(padded, lengths).id();
  }

  size_t part_count() const { return 1 + std::ranges::count(varies_, true); }

  std::string obstacle;

 private:
  BoundedShapes& bounds_;
  Shape shape_;
  std::vector<bool> varies_;
};

void JoinRanges(KnownValues& known, ValueId result, ValueId a, ValueId b) {
  const std::optional<ValueRange> first = known.RangeOf(a);
  const std::optional<ValueRange> second = known.RangeOf(b);
  if (first && second) known.SetRange(result, first->Union(*second));
}

void AddWrittenNames(const ProgramDesc& program, int block, std::set<std::string>& names) {
  for (const OpDesc& op : program.blocks[block].ops) {
    if (op.sub_block) AddWrittenNames(program, *op.sub_block, names);
    for (const auto& [slot, written] : op.outputs) {
      if (!op.sub_block) names.insert(written.begin(), written.end());
    }
  }
}

}  // namespace

const std::map<std::string_view, void (ProgramImporter::*)(const OpDesc&)>&
ProgramImporter::ControlFlow() {
  static const std::map<std::string_view, void (ProgramImporter::*)(const OpDesc&)> importers = {
      {"conditional_block", &ProgramImporter::ImportConditional},
      {"select_input", &ProgramImporter::ImportSelect},
      {"while", &ProgramImporter::ImportWhile},
      {"assert", &ProgramImporter::ImportAssert},
      {"create_array", &ProgramImporter::ImportArrayOp},
      {"write_to_array", &ProgramImporter::ImportArrayOp},
      {"read_from_array", &ProgramImporter::ImportArrayOp},
      {"lod_array_length", &ProgramImporter::ImportArrayOp},
      {"tensor_array_to_tensor", &ProgramImporter::ImportArrayOp},
      {"tuple_push", &ProgramImporter::ImportStackOp},
      {"tuple_pop", &ProgramImporter::ImportStackOp},
      {"has_elements", &ProgramImporter::ImportStackOp}};
  return importers;
}

Strings ProgramImporter::ControlFlowOps() {
  Strings names;
  for (const auto& [name, importer] : ControlFlow()) names.emplace_back(name);
  return names;
}

std::optional<bool> ProgramImporter::KnownCondition(ValueId condition) const {
  const TensorType type = builder_.TypeOf(condition);
  Require(type.elements() == 1, "the condition must be one bool, not {}", ToString(type));
  const std::optional<Reals> known = state_.known.Elements(condition);
  return known ? std::optional(known->front() != 0) : std::nullopt;
}

bool ProgramImporter::HasValue(const Variable& variable) const {
  return variable.value != kNoValue || variable.initial != kNoValue || variable.desc.persistable ||
         options_.feed_shapes.contains(variable.desc.name);
}

// Gradient merge declares the optimizer's temporaries outside the block that it moves them to.
bool ProgramImporter::IsNeededLater(const Variable& variable) const {
  const auto read = last_reads_.find(variable.desc.name);
  return variable.desc.persistable || fused_.HasMember(variable.desc.name) ||
         (read != last_reads_.end() && read->second >= std::min(next_position_, loop_position_));
}

void ProgramImporter::ImportInline(int block) {
  has_leftovers_ = true;
  EnterBlock(block);
  ImportOps(block);
  const Scope inner = std::move(scopes_.back());
  scopes_.pop_back();
  for (Variable* const variable : inner.written) {
    if (variable->depth < scopes_.size() &&
        scopes_.back().before.try_emplace(variable, inner.before.at(variable)).second)
      scopes_.back().written.push_back(variable);
  }
}

void ProgramImporter::ImportConditional(const OpDesc& op) {
  if (!op.sub_block) Fail(ErrorType::kInvalidArgument, "op conditional_block has no sub_block");
  const auto scalar = op.attributes.find("is_scalar_condition");
  if (scalar == op.attributes.end() || Convert(scalar->second, true) != Attribute(true))
    Fail(ErrorType::kUnimplemented, "op conditional_block needs is_scalar_condition=true");
  const ValueId condition = Read(OnlyVariable(op, "Cond"));
  const std::optional<bool> holds = KnownCondition(condition);
  if (!holds) return ImportBranch(op, condition);
  if (*holds) ImportInline(*op.sub_block);
}

// A temporary that only the block writes is zero when the block is skipped.
void ProgramImporter::ImportBranch(const OpDesc& op, ValueId condition) {
  const int64_t assertions = assertions_;
  builder_.BeginBody();
  EnterBlock(op.sub_block.value(), &op);
  ImportOps(op.sub_block.value());
  const Scope body = std::move(scopes_.back());
  scopes_.pop_back();
  FollowOp(op);

  struct Result {
    Variable* variable;
    ValueId old;
    ValueId last;
    JoinedType type;
  };
  std::vector<Result> results;
  Values yields;
  for (Variable* const variable : body.written) {
    if (variable->depth == scopes_.size()) continue;
    const ValueId last = std::exchange(variable->value, body.before.at(variable));
    if (!IsNeededLater(*variable) || !variable->obstacle.empty()) continue;
    const bool has_old = HasValue(*variable);
    const ValueId old = has_old ? Read(*variable) : kNoValue;
    const JoinedType type(state_.bounds, ExprOf(last), ExprOf(has_old ? old : last));
    variable->obstacle = type.obstacle.empty()
                             ? ""
                             : fmt::format("variable {}: {}", variable->desc.name, type.obstacle);
    if (variable->desc.persistable) Read(*variable);
    if (!type.obstacle.empty()) continue;
    std::ranges::copy(type.Parts(ExprOf(last)), std::back_inserter(yields));
    results.push_back({variable, old, last, type});
  }
  std::vector<Op> ops = builder_.EndBody();
  if (results.empty()) {
    if (assertions == assertions_) return;
    const ValueId ran =
        builder_.AddConditional(condition, std::move(ops), {condition}, {condition})[0];
    if (!IsInBody()) named_.push_back(ran);
    return;
  }

  Values old;
  for (const Result& result : results) {
    if (result.old != kNoValue) {
      std::ranges::copy(result.type.Parts(ExprOf(result.old)), std::back_inserter(old));
      continue;
    }
    for (size_t part = 0; part < result.type.part_count(); ++part) {
      const TensorType type = builder_.TypeOf(yields[old.size()]);
      old.push_back(
          builder_.Emit("fill_constant", {}, {{"shape", type.shape}, {"dtype", Code(type.dtype)}}));
    }
  }
  const Values outputs = builder_.AddConditional(condition, std::move(ops), old, yields);
  auto next = outputs.begin();
  for (const Result& result : results) {
    const ValueId whole = result.type.Whole(state_.exprs, next);
    // select_input never reads the zeros of a block that was skipped.
    const bool is_selected =
        result.old == kNoValue && selected_.contains(result.variable->desc.name);
    if (!state_.bounds.IsBounded(whole) && (is_selected || result.old != kNoValue))
      JoinRanges(state_.known, whole, result.last, is_selected ? result.last : result.old);
    Write(*result.variable, whole);
  }
}

// X has what each branch gives, and Mask says which of them ran.
void ProgramImporter::ImportSelect(const OpDesc& op) {
  Require(op.inputs.contains("X") && op.inputs.at("X").size() == 2, "op select_input takes two X");
  const Strings& names = op.inputs.at("X");
  const ValueId mask = Read(OnlyVariable(op, "Mask"));
  Variable& out = OnlyVariable(op, "Out");
  if (const std::optional<bool> holds = KnownCondition(mask)) {
    OpDesc assign{"assign", {{"X", {names[*holds ? 1 : 0]}}}, op.outputs};
    return ImportOnArray(assign) ? void() : ImportForward(assign, assign);
  }
  for (const std::string& name : names) {
    const Variable& branch = Lookup(name);
    if (branch.obstacle.empty() && branch.desc.dtype) continue;
    out.obstacle =
        branch.desc.dtype ? branch.obstacle : "the data cannot choose between two tensor arrays";
    return;
  }
  const Expr otherwise = ExprOf(Read(names[0]));
  const Expr chosen = ExprOf(Read(names[1]));
  const JoinedType type(state_.bounds, chosen, otherwise);
  if (!type.obstacle.empty()) {
    out.obstacle = fmt::format("variable {}: {}", out.desc.name, type.obstacle);
    return;
  }
  Values parts = type.Parts(chosen);
  for (size_t i = 0; const ValueId other : type.Parts(otherwise)) {
    const Expr condition = Expand(Reshape(Bool(ExprOf(mask)), {}), builder_.TypeOf(other).shape);
    parts[i] =
        builder_.Emit("where", {{"Condition", condition.id()}, {"X", parts[i]}, {"Y", other}});
    ++i;
  }
  auto next = parts.cbegin();
  const ValueId whole = type.Whole(state_.exprs, next);
  if (!state_.bounds.IsBounded(whole)) JoinRanges(state_.known, whole, chosen.id(), otherwise.id());
  Write(out, whole);
}

void ProgramImporter::ImportWhile(const OpDesc& op) {
  if (!op.sub_block) Fail(ErrorType::kInvalidArgument, "op while has no sub_block");
  Variable& condition = OnlyVariable(op, "Condition");
  const size_t outer = std::exchange(loop_position_, std::min(loop_position_, positions_.at(&op)));
  for (int iteration = 0;; ++iteration) {
    const std::optional<bool> holds = KnownCondition(Read(condition));
    if (holds && !*holds) break;
    if (!holds || iteration == kMostUnrolledIterations) {
      ImportLoop(op, condition);
      break;
    }
    ImportInline(*op.sub_block);
  }
  loop_position_ = outer;
}

// The condition, and the other outer variables that the body writes and that have a value already.
std::vector<ProgramImporter::Variable*> ProgramImporter::CarriedBy(const OpDesc& loop,
                                                                   Variable& condition) {
  std::set<std::string> names;
  AddWrittenNames(desc_, loop.sub_block.value(), names);
  Require(names.contains(condition.desc.name),
          "the loop never changes its condition, so it would not end");
  for (const VarDesc& own : desc_.blocks[loop.sub_block.value()].vars) {
    if (!own.persistable) names.erase(own.name);
  }
  std::vector<Variable*> carried = {&condition};
  for (const std::string& name : names) {
    const auto declares = [&](const Scope& scope) { return scope.variables.contains(name); };
    if (name == condition.desc.name || std::ranges::none_of(scopes_, declares)) continue;
    Variable& variable = Lookup(name);
    if (HasValue(variable) && variable.desc.dtype && variable.obstacle.empty() &&
        IsNeededLater(variable))
      carried.push_back(&variable);
  }
  return carried;
}

void ProgramImporter::ImportLoop(const OpDesc& op, Variable& condition) {
  const auto refuse_change = [](const Variable& variable, const std::string& how) {
    Fail(ErrorType::kUnimplemented,
         "a loop whose length depends on the data must carry fixed shapes, but {} {}",
         variable.desc.name, how);
  };
  const std::vector<Variable*> carried = CarriedBy(op, condition);
  Values old;
  for (Variable* const variable : carried) {
    if (state_.bounds.IsBounded(old.emplace_back(Read(*variable))))
      refuse_change(*variable, "has a size that depends on the data");
  }
  FollowOp(op);
  builder_.BeginBody();
  const Values arguments = builder_.Add("loop_arguments", {{"X", old}}).Operands("Out");
  EnterBlock(op.sub_block.value(), &op);
  for (size_t i = 0; i < carried.size(); ++i) Bind(*carried[i], arguments[i]);
  ImportOps(op.sub_block.value());
  FollowOp(op);
  Values yields;
  for (size_t i = 0; i < carried.size(); ++i) {
    const Expr last = ExprOf(Read(*carried[i]));
    const TensorType type = builder_.TypeOf(old[i]);
    if (state_.bounds.IsBounded(last.id()))
      refuse_change(*carried[i], "gets a size that depends on the data");
    if (!type.Holds(builder_.TypeOf(last.id())))
      refuse_change(*carried[i], fmt::format("goes from {} to {}", ToString(type),
                                             ToString(builder_.TypeOf(last.id()))));
    yields.push_back(Reshape(last, type.shape).id());
  }
  const Scope body = std::move(scopes_.back());
  scopes_.pop_back();
  for (Variable* const variable : body.written) {
    if (variable->depth == scopes_.size()) continue;
    variable->value = body.before.at(variable);
    if (variable->initial != kNoValue && std::ranges::count(carried, variable) == 0 &&
        IsNeededLater(*variable))
      refuse_change(*variable, "is an input that only the loop reads");
    variable->obstacle = fmt::format("variable {} is written in a loop, but has no value before it",
                                     variable->desc.name);
  }
  const Values results = builder_.AddConditional(old[0], builder_.EndBody(), old, yields);
  for (size_t i = 0; i < carried.size(); ++i) Write(*carried[i], results[i]);
}

// In the step, a lookup in a table of one entry fails unless the condition holds.
void ProgramImporter::ImportAssert(const OpDesc& op) {
  const ValueId condition = Read(OnlyVariable(op, "Cond"));
  if (KnownCondition(condition).value_or(false)) return;
  const Expr failed = Cast(~Reshape(ExprOf(condition), {1}), DType::kInt64);
  builder_.Name(failed.id(), "the flag that an assertion of the program has failed");
  const ValueId lookup = IndexSelect(failed, 0, failed).id();
  ++assertions_;
  if (!IsInBody()) named_.push_back(lookup);
}

}  // namespace shakedown
