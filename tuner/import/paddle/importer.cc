#include "tuner/import/paddle/importer.h"

#include <algorithm>

#include "base/strings.h"
#include "graph/passes/simplify.h"
#include "graph/text_form.h"
#include "graph/wire_limits.h"

namespace shakedown {
namespace {

Role RoleOf(const OpDesc& op) {
  if ((RoleBits(op) & (kRoleOptimize | kRoleSchedule)) != 0) return Role::kOptimize;
  return (RoleBits(op) & kRoleBackward) != 0 ? Role::kBackward : Role::kForward;
}

CallStack CallStackOf(const OpDesc& op) {
  const auto found = op.attributes.find("op_callstack");
  if (found == op.attributes.end() || !std::holds_alternative<Strings>(found->second)) return {};
  return std::make_shared<const Strings>(std::get<Strings>(found->second));
}

// paddle.static.name_scope records "/encoder/layer_0/", which becomes "encoder.layer_0".
ModuleScope ScopeOf(const OpDesc& op) {
  const auto found = op.attributes.find("op_namescope");
  const auto* path =
      found == op.attributes.end() ? nullptr : std::get_if<std::string>(&found->second);
  Strings names = path == nullptr ? Strings() : Split(*path, '/');
  std::erase(names, "");
  return names.empty() ? nullptr : std::make_shared<const std::string>(Join(names, "."));
}

bool NamesAttribute(const std::string& slot) { return slot.starts_with('@'); }

}  // namespace

bool IsDropped(const OpDesc& op, const OpRegistry& registry) {
  return op.type == "feed" || op.type == "read" || op.type == "create_py_reader" ||
         op.type == "create_double_buffer_reader" || registry.Ignores(op.type);
}

bool ReadsItsInputs(const OpDesc& op) { return op.type != "recv_v2" && op.type != kCoalesceTensor; }

std::string ForwardTypeOf(const OpDesc& op) {
  constexpr std::string_view kSuffix = "_grad";
  return op.type.ends_with(kSuffix) ? op.type.substr(0, op.type.size() - kSuffix.size()) : "";
}

ProgramImporter::ProgramImporter(const ProgramDesc& desc, const OpRegistry& registry,
                                 const ImportOptions& options)
    : desc_(desc),
      options_(options),
      builder_(registry),
      state_(builder_),
      context_{.group_sizes = options.group_sizes},
      has_leftovers_(desc.is_pir) {
  for (size_t position = 0; const OpDesc* const op : ReachableOps(desc)) {
    // A block's own list of what its ops read does not count.
    for (const auto& [slot, names] : op->inputs) {
      if (op->sub_block && !slot.starts_with("Cond")) continue;
      for (const std::string& name : names) last_reads_[name] = position;
    }
    if (const std::string forward = ForwardTypeOf(*op); !forward.empty()) records_[forward];
    if (op->type == "select_input" && op->inputs.contains("X"))
      selected_.insert(op->inputs.at("X").begin(), op->inputs.at("X").end());
    positions_[op] = position++;
  }
  for (const std::string& name : options.outputs) last_reads_[name] = SIZE_MAX;
  state_.may_train = options.may_train || !records_.empty();
  state_.estimates.extremes_of_feed = options.extremes_of_feed;
  if (options.startup != nullptr) fused_.AddPersistable(*options.startup);
}

Program ProgramImporter::Run() && {
  EnterBlock(0);
  ImportOps(0);
  for (const std::string& name : options_.outputs) {
    const Variable& variable = Lookup(name);
    if (variable.value == kNoValue && !variable.desc.persistable && variable.obstacle.empty())
      Fail(ErrorType::kNotFound, "no op of the program writes {}", name);
    fetched_.push_back(name);
  }
  for (const std::string& name : fetched_) {
    const ValueId value = Read(name);
    builder_.Output(marked_.contains(value) ? marked_.at(value) : value);
  }
  for (Variable* variable : scopes_.front().written) {
    if (!variable->desc.persistable || variable->value == kNoValue) continue;
    builder_.Store(variable->desc.name, variable->value, variable->desc.is_parameter);
  }
  Program program = WithoutLeftovers(std::move(builder_).Finish());
  MarkGradientsByName(program);
  return program;
}

// The file's own ops stay although nothing reads them, unless their results are known anyway.
Program ProgramImporter::WithoutLeftovers(Program program) const {
  if (!has_leftovers_) return program;
  const size_t outputs = program.outputs.size();
  program.outputs.insert(program.outputs.end(), named_.begin(), named_.end());
  program = EliminateDeadCode(std::move(program));
  program.outputs.resize(outputs);
  return program;
}

void ProgramImporter::EnterBlock(int block, const OpDesc* run_by) {
  scopes_.emplace_back().variables.reserve(desc_.blocks[block].vars.size());
  scopes_.back().run_by = run_by;
  for (const VarDesc& var : desc_.blocks[block].vars) {
    // Persistable variables outlive whichever block declares them.
    const size_t depth = var.persistable ? 0 : scopes_.size() - 1;
    scopes_[depth].variables.try_emplace(var.name, Variable{var, depth});
  }
}

ProgramImporter::Variable& ProgramImporter::Lookup(const std::string& name) {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    const auto found = scope->variables.find(name);
    if (found != scope->variables.end()) return found->second;
  }
  Fail(ErrorType::kNotFound, "the program has no variable {}", name);
}

ProgramImporter::Variable& ProgramImporter::OnlyVariable(const OpDesc& op, std::string_view slot) {
  const OpDesc::Slots& slots = op.inputs.contains(slot) ? op.inputs : op.outputs;
  const auto found = slots.find(slot);
  Require(found != slots.end() && found->second.size() == 1, "op {} takes one {}", op.type, slot);
  return Lookup(found->second.front());
}

TensorType ProgramImporter::DeclaredType(const VarDesc& var) const {
  if (!var.dtype || var.lod_level != 0) {
    Fail(ErrorType::kUnimplemented, "variable {} is {}, which is not supported", var.name,
         var.dtype ? "a variable-length (LoD) sequence" : "not a dense tensor");
  }
  const auto given = options_.feed_shapes.find(var.name);
  const bool fed = !var.persistable && given != options_.feed_shapes.end();
  return {DTypeOfCode(*var.dtype), fed ? given->second : var.dims};
}

ValueId ProgramImporter::Initial(Variable& variable) {
  const VarDesc& var = variable.desc;
  if (variable.initial == kNoValue) {
    variable.initial = var.persistable
                           ? builder_.Load(var.name, DeclaredType(var), var.is_parameter)
                           : builder_.Feed(var.name, DeclaredType(var));
    if (var.stop_gradient) builder_.StopGradient(variable.initial);
  }
  return variable.initial;
}

ValueId ProgramImporter::Read(Variable& variable) {
  if (!variable.obstacle.empty()) throw Error(ErrorType::kUnimplemented, variable.obstacle);
  return variable.value == kNoValue ? Initial(variable) : variable.value;
}

void ProgramImporter::Bind(Variable& variable, ValueId value) {
  Scope& scope = scopes_.back();
  if (scope.before.try_emplace(&variable, variable.value).second)
    scope.written.push_back(&variable);
  variable.value = value;
  variable.obstacle.clear();
}

bool ProgramImporter::IsInBody() const {
  return std::ranges::any_of(scopes_, [](const Scope& scope) { return scope.run_by != nullptr; });
}

void ProgramImporter::Write(Variable& variable, ValueId value) {
  Bind(variable, value);
  if (variable.desc.stop_gradient) builder_.StopGradient(value);
  if (state_.bounds.IsBounded(value)) {
    if (variable.desc.persistable)
      Fail(ErrorType::kUnimplemented, "the size of persistable variable {} depends on the data",
           variable.desc.name);
    value = marked_[value] = state_.bounds.Marked(value);
  }
  builder_.Name(value, variable.desc.name);
  if (!IsInBody() && !state_.known.Elements(value)) named_.push_back(value);
}

void ProgramImporter::WriteAll(std::string_view slot, const Strings& names, const Values& values) {
  Require(names.size() == values.size(), "output {} has {} tensor(s), not {}", slot, values.size(),
          names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    if (values[i] == kNoValue) Fail(ErrorType::kUnimplemented, "{} is not supported", slot);
    Write(Lookup(names[i]), values[i]);
  }
}

void ProgramImporter::ImportOps(int block) {
  const std::vector<OpDesc>& ops = desc_.blocks[block].ops;
  for (size_t i = 0; i < ops.size(); ++i) {
    context_.following = std::span(ops).subspan(i + 1);
    next_position_ = positions_.at(&ops[i]) + 1;
    Require(++imported_ops_ <= kMaxStoredOps,
            "with its loops unrolled, the program is past the limit of {} ops", kMaxStoredOps);
    try {
      ImportOp(ops[i]);
    } catch (const Error& error) {
      const OpDesc::Slots& outputs = ops[i].outputs;
      throw error.In(
          fmt::format("at op {} of block {}{}", i, block,
                      outputs.empty() ? "" : ", which writes " + outputs.begin()->second.front()));
    }
  }
}

// The op with each input "@<attribute>" folded into that attribute, if it is known.
OpDesc ProgramImporter::WithKnownAttributes(OpDesc op) {
  std::erase_if(op.inputs, [&](const auto& input) {
    const auto& [slot, names] = input;
    if (!NamesAttribute(slot)) return false;
    Values values;
    for (const std::string& name : names) {
      if (!state_.known.Elements(Read(name))) return false;
      values.push_back(state_.known.AsConstant(Read(name)));
    }
    Require(!values.empty(), "input {} is missing", slot);
    const bool real = IsFloat(builder_.TypeOf(values.front()).dtype);
    op.attributes[slot.substr(1)] = real ? Attribute(0.0) : Ints();
    builder_.Fold(Slot(slot).Overrides(slot.substr(1)), values, op.attributes);
    return true;
  });
  return op;
}

void ProgramImporter::FollowOp(const OpDesc& op) {
  builder_.SetRole(RoleOf(op));
  builder_.SetCallStack(CallStackOf(op));
  builder_.SetScope(ScopeOf(op));
  state_.exprs.Seal();
}

void ProgramImporter::ImportOp(const OpDesc& saved) {
  if (IsDropped(saved, builder_.registry())) return;
  if (saved.type == "fetch") return fetched_.push_back(OnlyVariable(saved, "X").desc.name);
  FollowOp(saved);
  std::optional<OpDesc> folded;
  if (std::ranges::any_of(saved.inputs,
                          [](const auto& input) { return NamesAttribute(input.first); }))
    folded = WithKnownAttributes(saved);
  const OpDesc& op = folded ? *folded : saved;
  if (const auto found = ControlFlow().find(op.type); found != ControlFlow().end())
    return (this->*found->second)(saved);
  if (ImportOnArray(op)) return;
  if (op.type == kCoalesceTensor) return fused_.Add(op);
  if (fused_.AreUsedBy(op)) {
    for (const OpDesc& on_members : fused_.OnMembers(op)) ImportOp(on_members);
    return;
  }
  ForwardTypeOf(op).empty() ? ImportForward(saved, op) : ImportGradient(op);
}

void ProgramImporter::AlignBounds(const OpDesc& op, SlotValues& inputs) {
  const OpDef* const def = builder_.registry().Find(op.type);
  if (def == nullptr ||
      (!def->traits.Has(Trait::kElementwise) && op.type != "stack" && op.type != "where"))
    return;
  std::vector<ValueId*> operands;
  for (auto& [slot, values] : inputs) {
    for (ValueId& value : values) operands.push_back(&value);
  }
  if (std::ranges::none_of(operands,
                           [&](const ValueId* value) { return state_.bounds.IsBounded(*value); }))
    return;
  const auto axis = op.attributes.find("axis");
  if (op.type != "stack" && axis != op.attributes.end() &&
      Convert(axis->second, int64_t{0}) != Attribute(int64_t{-1}))
    return;
  Exprs aligned;
  for (const ValueId* const value : operands) aligned.push_back(ExprOf(*value));
  for (int dim = -1; dim >= -kMaxRank; --dim) state_.bounds.Align(aligned, dim, op.type != "stack");
  for (size_t i = 0; i < operands.size(); ++i) *operands[i] = aligned[i].id();
}

SlotValues ProgramImporter::ImportPlainOp(const OpDesc& op, SlotValues inputs) {
  for (auto& [slot, values] : inputs) {
    if (AttributeHeldBy(builder_.registry(), op.type, slot).empty()) continue;
    for (ValueId& value : values) value = state_.known.AsConstant(value);
    if (NamesAttribute(slot))
      Fail(ErrorType::kUnimplemented, "op {}: attribute {} is not known before the first step",
           op.type, slot.substr(1));
  }
  AlignBounds(op, inputs);
  const size_t first = builder_.open_block().size();
  OpImport importing(builder_, op, std::move(inputs), context_);
  const ImportRule* const rule = FindImportRule(op.type);
  SlotValues outputs = rule != nullptr ? (*rule)(importing) : importing.As(op.type);
  Analyze(first, true);
  return outputs;
}

void ProgramImporter::Analyze(size_t first, bool propagates_lengths) {
  for (size_t i = first, end = builder_.open_block().size(); i < end; ++i) {
    const auto is_bounded = [&](ValueId value) { return state_.bounds.IsBounded(value); };
    if (propagates_lengths &&
        std::ranges::any_of(Flatten(builder_.open_block()[i].inputs), is_bounded)) {
      // A copy, since adding ops moves them.
      state_.bounds.Propagate(Op(builder_.open_block()[i]));
    }
    state_.known.Learn(builder_.open_block()[i]);
  }
}

// A lowering computes in fp32 or int32, whatever narrower or wider type its first input has.
void ProgramImporter::RestoreDataTypes(const OpDesc& op, SlotValues& outputs) {
  std::set<DType> given;
  for (const auto& [slot, names] : op.inputs) {
    for (const std::string& name : names) {
      if (!name.empty()) given.insert(builder_.TypeOf(Read(name)).dtype);
    }
  }
  for (auto& [slot, values] : outputs) {
    for (size_t i = 0; i < std::min(values.size(), op.outputs.at(slot).size()); ++i) {
      const std::string& name = op.outputs.at(slot)[i];
      if (name.empty()) continue;
      const Expr result = ExprOf(values[i]);
      const auto declared =
          static_cast<DType>(Lookup(name).desc.dtype.value_or(Code(result.dtype())));
      if (declared == result.dtype() || !given.contains(declared)) continue;
      const bool was_promoted =
          IsFloat(declared) ? result.is_float() : declared == DType::kUint8 && !result.is_float();
      if (was_promoted)
        values[i] =
            state_.bounds.WithLengths(Cast(result, declared), state_.bounds.LengthsOf(result)).id();
    }
  }
}

// A weight's gradient sums over the padding too, where zero times infinity would be a NaN.
SlotValues ProgramImporter::WithFinitePadding(SlotValues inputs) {
  BoundedShapes& bounds = state_.bounds;
  for (auto& [slot, values] : inputs) {
    for (ValueId& value : values) {
      const Expr x = ExprOf(value);
      if (state_.may_train && bounds.IsBounded(value) && x.is_float())
        value = bounds.WithLengths(bounds.Masked(x, 1), bounds.LengthsOf(x)).id();
    }
  }
  return inputs;
}

void ProgramImporter::ImportForward(const OpDesc& saved, const OpDesc& op) {
  SlotValues values;
  bool is_bounded = false;
  for (const auto& [slot, names] : op.inputs) {
    for (const std::string& name : names) {
      if (!name.empty() && ReadsItsInputs(op))
        is_bounded |= state_.bounds.IsBounded(values[slot].emplace_back(Read(name)));
    }
  }
  const size_t first = builder_.open_block().size();
  const SlotValues inputs = is_bounded ? WithFinitePadding(values) : values;
  const size_t first_own = builder_.open_block().size();
  const auto first_new = static_cast<ValueId>(builder_.program().values.size());
  std::optional<SlotValues> lowered;
  if (PaddleLowerings::All().Has(op.type)) {
    Within("op " + op.type, [&] {
      PaddleCall call(state_, op.type, op.attributes, inputs, op.outputs);
      const PaddleLowering* const lowering = PaddleLowerings::All().Find(call);
      if (lowering == nullptr) return;
      lowering->lower(call);
      lowered = call.Finish(first_new);
      Analyze(first_own, !lowering->sets_lengths);
      RestoreDataTypes(op, *lowered);
      has_leftovers_ = true;
    });
  }
  const SlotValues outputs = lowered ? *lowered : ImportPlainOp(op, inputs);
  if (lowered || is_bounded || desc_.is_pir) {
    values.insert(outputs.begin(), outputs.end());
    Remember(saved, op, std::move(values), first);
  }
  for (const auto& [slot, names] : op.outputs) {
    if (outputs.contains(slot)) {
      WriteAll(slot, names, outputs.at(slot));
      continue;
    }
    const std::string obstacle = fmt::format("op {}: output {} is not supported", op.type, slot);
    if (!lowered) throw Error(ErrorType::kUnimplemented, obstacle);
    for (const std::string& name : names) {
      if (!name.empty() && !Lookup(name).desc.persistable) Lookup(name).obstacle = obstacle;
    }
  }
}

}  // namespace shakedown
