#include "tuner/import/paddle/import.h"

#include <algorithm>
#include <deque>
#include <set>
#include <unordered_map>

#include "base/strings.h"
#include "graph/builder.h"
#include "graph/gradient_builder.h"
#include "graph/text_form.h"
#include "tuner/import/paddle/fused_variables.h"
#include "tuner/import/paddle/import_rules.h"

namespace shakedown {
namespace {

// The trial puts a reader of its own at the front, so the program's are dropped.
bool IsDropped(const OpDesc& op, const OpRegistry& registry) {
  return op.type == "feed" || op.type == "read" || op.type == "create_py_reader" ||
         op.type == "create_double_buffer_reader" || registry.Ignores(op.type);
}

// For a `<op>_grad` that has no definition, the forward op whose rule stands in for it.
const OpDef* ForwardDefOf(const OpDesc& op, const OpRegistry& registry) {
  constexpr std::string_view kSuffix = "_grad";
  if (!op.type.ends_with(kSuffix) || registry.Find(op.type) != nullptr) return nullptr;
  const OpDef* def = registry.Find(op.type.substr(0, op.type.size() - kSuffix.size()));
  return def != nullptr && def->gradient ? def : nullptr;
}

// Paddle lists a receive's result among its inputs, and fuses gradients before they exist.
bool ReadsItsInputs(const OpDesc& op) { return op.type != "recv_v2" && op.type != kCoalesceTensor; }

// For each variable, the last op in program order that reads it. A block's own list of what its
// ops read does not count.
std::unordered_map<std::string_view, size_t> LastReads(const std::vector<const OpDesc*>& ops) {
  std::unordered_map<std::string_view, size_t> positions;
  for (size_t i = 0; i < ops.size(); ++i) {
    for (const auto& [slot, names] : ops[i]->inputs) {
      if (ops[i]->sub_block && slot != "Cond") continue;
      for (const std::string& name : names) positions[name] = i;
    }
  }
  return positions;
}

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

class Importer {
 public:
  Importer(const ProgramDesc& desc, const OpRegistry& registry, const ImportOptions& options)
      : desc_(desc),
        options_(options),
        builder_(registry),
        last_reads_(LastReads(ReachableOps(desc))),
        context_{.group_sizes = options.group_sizes} {
    for (const std::string& name : options.outputs) last_reads_[name] = SIZE_MAX;
    if (options.startup != nullptr) fused_.AddPersistable(*options.startup);
  }

  Program Run() && {
    EnterBlock(0);
    ImportOps(0);
    for (const std::string& name : options_.outputs) {
      if (Lookup(name).value == kNoValue && !Lookup(name).desc.persistable) {
        Fail(ErrorType::kNotFound, "no op of the program writes {}", name);
      }
      fetched_.push_back(name);
    }
    for (const std::string& name : fetched_) builder_.Output(Read(name));
    for (Variable* variable : scopes_.front().written) {
      if (!variable->desc.persistable) continue;
      builder_.Store(variable->desc.name, variable->value, variable->desc.is_parameter);
    }
    Program program = std::move(builder_).Finish();
    MarkGradientsByName(program);
    return program;
  }

 private:
  struct Variable {
    VarDesc desc;
    // The depth of the block that declares it.
    size_t depth = 0;
    ValueId value = kNoValue;
    // Its value when a run starts, once something has needed that.
    ValueId initial = kNoValue;
  };

  struct Scope {
    std::unordered_map<std::string, Variable> variables;
    // What this block has written, in order, and the value of each before it did.
    std::vector<Variable*> written;
    std::unordered_map<Variable*, ValueId> before;
  };

  void EnterBlock(int block) {
    scopes_.emplace_back().variables.reserve(desc_.blocks[block].vars.size());
    for (const VarDesc& var : desc_.blocks[block].vars) {
      // Persistable variables outlive whichever block declares them.
      const size_t depth = var.persistable ? 0 : scopes_.size() - 1;
      scopes_[depth].variables.try_emplace(var.name, Variable{var, depth});
    }
  }

  Variable& Lookup(const std::string& name) {
    for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    Fail(ErrorType::kNotFound, "the program has no variable {}", name);
  }

  TensorType DeclaredType(const VarDesc& var) const {
    if (!var.dtype || var.lod_level != 0) {
      Fail(ErrorType::kUnimplemented, "variable {} is {}, which is not supported", var.name,
           var.dtype ? "a variable-length (LoD) sequence" : "not a dense tensor");
    }
    const auto given = options_.feed_shapes.find(var.name);
    const bool fed = !var.persistable && given != options_.feed_shapes.end();
    return {DTypeOfCode(*var.dtype), fed ? given->second : var.dims};
  }

  ValueId Initial(Variable& variable) {
    const VarDesc& var = variable.desc;
    if (variable.initial == kNoValue) {
      variable.initial = var.persistable
                             ? builder_.Load(var.name, DeclaredType(var), var.is_parameter)
                             : builder_.Feed(var.name, DeclaredType(var));
      if (var.stop_gradient) builder_.StopGradient(variable.initial);
    }
    return variable.initial;
  }

  ValueId Read(const std::string& name) {
    Variable& variable = Lookup(name);
    return variable.value == kNoValue ? Initial(variable) : variable.value;
  }

  void Write(Variable& variable, ValueId value) {
    Scope& scope = scopes_.back();
    if (scope.before.try_emplace(&variable, variable.value).second) {
      scope.written.push_back(&variable);
    }
    variable.value = builder_.Name(value, variable.desc.name);
    if (variable.desc.stop_gradient) builder_.StopGradient(value);
  }

  void ImportOps(int block) {
    const std::vector<OpDesc>& ops = desc_.blocks[block].ops;
    for (size_t i = 0; i < ops.size(); ++i) {
      context_.following = std::span(ops).subspan(i + 1);
      ++ops_begun_;
      try {
        ImportOp(ops[i]);
      } catch (const Error& error) {
        const OpDesc::Slots& outputs = ops[i].outputs;
        throw error.In(fmt::format(
            "at op {} of block {}{}", i, block,
            outputs.empty() ? "" : ", which writes " + outputs.begin()->second.front()));
      }
    }
  }

  static bool NamesAttribute(const std::string& slot) { return slot.starts_with('@'); }

  // The op with the variables of each input "@<attribute>" folded into that attribute.
  OpDesc WithPlainAttributes(OpDesc op) {
    for (const auto& [slot, names] : op.inputs) {
      if (!NamesAttribute(slot)) continue;
      Values values;
      for (const std::string& name : names) values.push_back(Read(name));
      Require(!values.empty(), "input {} is missing", slot);
      const bool real = IsFloat(builder_.TypeOf(values.front()).dtype);
      op.attributes[slot.substr(1)] = real ? Attribute(0.0) : Ints();
      builder_.Fold(Slot(slot).Overrides(slot.substr(1)), values, op.attributes);
    }
    std::erase_if(op.inputs, [](const auto& input) { return NamesAttribute(input.first); });
    return op;
  }

  void ImportOp(const OpDesc& op) {
    for (const auto& [slot, names] : op.inputs) {
      if (NamesAttribute(slot)) return ImportOp(WithPlainAttributes(op));
    }
    if (IsDropped(op, builder_.registry())) return;
    if (op.type == "fetch") return fetched_.push_back(OnlyInput(op, "X"));
    if (op.type == ConditionalDef().name) return ImportConditional(op);
    if (op.type == kCoalesceTensor) return fused_.Add(op);
    if (fused_.AreUsedBy(op)) {
      for (const OpDesc& on_members : fused_.OnMembers(op)) ImportOp(on_members);
      return;
    }
    builder_.SetRole(RoleOf(op));
    builder_.SetCallStack(CallStackOf(op));
    builder_.SetScope(ScopeOf(op));
    const OpDef* forward = ForwardDefOf(op, builder_.registry());
    forward != nullptr ? ExpandGradient(op, *forward) : ImportPlainOp(op);
  }

  static const std::string& OnlyInput(const OpDesc& op, std::string_view slot) {
    const auto found = op.inputs.find(slot);
    Require(found != op.inputs.end() && found->second.size() == 1, "op {} takes one {}", op.type,
            slot);
    return found->second.front();
  }

  void ImportPlainOp(const OpDesc& op) {
    OpImport::Slots inputs;
    for (const auto& [slot, names] : op.inputs) {
      for (const std::string& name : names) {
        if (!name.empty() && ReadsItsInputs(op)) inputs[slot].push_back(Read(name));
      }
    }
    OpImport importing(builder_, op, std::move(inputs), context_);
    const ImportRule* const rule = FindImportRule(op.type);
    const OpImport::Slots outputs = rule != nullptr ? (*rule)(importing) : importing.As(op.type);
    for (const auto& [slot, names] : op.outputs) {
      if (!outputs.contains(slot)) {
        Fail(ErrorType::kUnimplemented, "op {}: output {} is not supported", op.type, slot);
      }
      WriteAll(slot, names, outputs.at(slot));
    }
  }

  void WriteAll(std::string_view slot, const Strings& names, const Values& values) {
    Require(names.size() == values.size(), "output {} has {} tensor(s), not {}", slot,
            values.size(), names.size());
    for (size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty()) continue;
      if (values[i] == kNoValue) Fail(ErrorType::kUnimplemented, "{} is not supported", slot);
      Write(Lookup(names[i]), values[i]);
    }
  }

  void ExpandGradient(const OpDesc& op, const OpDef& forward) {
    Attributes attributes = CompleteAttributes(forward, AttributesThatMatter(op, forward));
    GradientBuilder::Slots known;
    for (const auto& [slot, names] : op.inputs) {
      for (const std::string& name : names) {
        const ValueId value = known[slot].emplace_back(name.empty() ? kNoValue : Read(name));
        Require(value == kNoValue || slot == "XShape" || builder_.TypeOf(value).elements() > 0,
                "input {} holds no data", slot);
      }
    }
    for (const Slot& slot : forward.inputs) {
      const auto tensors = known.find(slot.name);
      if (slot.attribute.empty() || tensors == known.end()) continue;
      std::erase(tensors->second, kNoValue);
      builder_.Fold(slot, tensors->second, attributes);
    }
    GradientBuilder::Wanted wanted;
    for (const auto& [slot, names] : op.outputs) {
      Require(slot.ends_with(kGradSuffix), "op {} has no output {}", op.type, slot);
      for (const std::string& name : names) {
        wanted[slot.substr(0, slot.size() - kGradSuffix.size())].push_back(!name.empty());
      }
    }
    for (const auto& [slot, gradients] :
         GradientBuilder(builder_, forward, attributes, known, wanted).Run()) {
      WriteAll(GradName(slot), op.outputs.at(GradName(slot)), gradients);
    }
  }

  void ImportConditional(const OpDesc& op) {
    Require(op.sub_block.has_value(), "op conditional_block has no sub_block");
    const auto scalar = op.attributes.find("is_scalar_condition");
    if (scalar == op.attributes.end() || Convert(scalar->second, true) != Attribute(true)) {
      Fail(ErrorType::kUnimplemented, "op conditional_block needs is_scalar_condition=true");
    }
    const ValueId condition = Read(OnlyInput(op, "Cond"));

    builder_.BeginBody();
    EnterBlock(*op.sub_block);
    ImportOps(*op.sub_block);
    const Scope body = std::move(scopes_.back());
    scopes_.pop_back();
    std::vector<Op> body_ops = builder_.EndBody();

    builder_.SetRole(RoleOf(op));
    builder_.SetCallStack(CallStackOf(op));
    builder_.SetScope(ScopeOf(op));
    std::vector<Variable*> outer;
    Values old;
    Values yields;
    for (Variable* variable : body.written) {
      if (variable->depth == scopes_.size()) continue;
      const ValueId last = std::exchange(variable->value, body.before.at(variable));
      if (!IsNeededLater(*variable)) continue;
      outer.push_back(variable);
      yields.push_back(last);
      old.push_back(ValueWhenSkipped(*variable, builder_.TypeOf(yields.back())));
    }
    const Values results = builder_.AddConditional(condition, std::move(body_ops), old, yields);
    for (size_t i = 0; i < outer.size(); ++i) Write(*outer[i], results[i]);
  }

  // Gradient merge declares the optimizer's temporaries outside the block that it moves them to.
  bool IsNeededLater(const Variable& variable) const {
    const auto read = last_reads_.find(variable.desc.name);
    return variable.desc.persistable || fused_.HasMember(variable.desc.name) ||
           (read != last_reads_.end() && read->second >= ops_begun_);
  }

  // A temporary that only the block writes is zero when the block is skipped.
  ValueId ValueWhenSkipped(Variable& variable, const TensorType& type) {
    if (variable.value == kNoValue && variable.initial == kNoValue && !variable.desc.persistable) {
      return builder_.Emit("fill_constant", {},
                           {{"shape", type.shape}, {"dtype", Code(type.dtype)}});
    }
    const ValueId old = variable.value == kNoValue ? Initial(variable) : variable.value;
    if (builder_.TypeOf(old).shape == type.shape) return old;
    return builder_.Emit("reshape2", {{"X", old}}, {{"shape", type.shape}});
  }

  const ProgramDesc& desc_;
  const ImportOptions& options_;
  Builder builder_;
  std::unordered_map<std::string_view, size_t> last_reads_;
  // Counted as ReachableOps lists them.
  size_t ops_begun_ = 0;
  OpImport::ImportContext context_;
  FusedVariables fused_;
  // A deque, so that pointers to variables stay valid as blocks open.
  std::deque<Scope> scopes_;
  Strings fetched_;
};

}  // namespace

Strings UnsupportedOps(const ProgramDesc& desc, const OpRegistry& registry) {
  std::set<std::string> types;
  for (const OpDesc* op : ReachableOps(desc)) {
    const bool known = registry.Find(op->type) != nullptr || op->type == "fetch" ||
                       op->type == ConditionalDef().name || IsDropped(*op, registry) ||
                       ForwardDefOf(*op, registry) != nullptr ||
                       FindImportRule(op->type) != nullptr || op->type == kCoalesceTensor;
    if (!known) types.insert(op->type);
  }
  return {types.begin(), types.end()};
}

std::vector<VarDesc> FindFeeds(const ProgramDesc& desc, const OpRegistry& registry) {
  std::unordered_map<std::string_view, const VarDesc*> undecided;
  for (const VarDesc& var : desc.blocks.front().vars) {
    if (var.dtype && !var.persistable) undecided[var.name] = &var;
  }
  std::vector<VarDesc> feeds;
  for (const OpDesc* op : ReachableOps(desc)) {
    if (IsDropped(*op, registry)) continue;
    for (const auto& [slot, names] : op->inputs) {
      // What a block reads and writes is decided by its own ops, which follow.
      if ((op->sub_block && slot != "Cond") || !ReadsItsInputs(*op)) continue;
      for (const std::string& name : names) {
        if (auto read = undecided.extract(name)) feeds.push_back(*read.mapped());
      }
    }
    if (op->sub_block) continue;
    for (const auto& [slot, names] : op->outputs) {
      for (const std::string& name : names) undecided.erase(name);
    }
  }
  return feeds;
}

std::string FindLoss(const ProgramDesc& desc) {
  for (const OpDesc& op : desc.blocks.front().ops) {
    const auto out = op.outputs.find("Out");
    if (RoleBits(op) == kRoleLoss && out != op.outputs.end()) return out->second.front();
  }
  return "";
}

Program Import(const ProgramDesc& desc, const OpRegistry& registry, const ImportOptions& options) {
  if (const Strings unsupported = UnsupportedOps(desc, registry); !unsupported.empty()) {
    Fail(ErrorType::kUnimplemented, "unsupported ops: {}", Join(unsupported));
  }
  return Importer(desc, registry, options).Run();
}

}  // namespace shakedown
