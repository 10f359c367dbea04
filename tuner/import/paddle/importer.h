// Declares the importer behind import.h. importer.cc has its variables and its ordinary ops,
// import_control_flow.cc its blocks, import_arrays.cc its tensor arrays, and import_gradients.cc
// its gradient ops.

#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "graph/builder.h"
#include "tuner/import/paddle/fused_variables.h"
#include "tuner/import/paddle/import.h"
#include "tuner/import/paddle/import_rules.h"
#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {

// The trial puts a reader of its own at the front, so the program's are dropped.
bool IsDropped(const OpDesc& op, const OpRegistry& registry);
// Paddle lists a receive's result among its inputs, and fuses gradients before they exist.
bool ReadsItsInputs(const OpDesc& op);
// For `<op>_grad`, the type of the forward op; else "".
std::string ForwardTypeOf(const OpDesc& op);

class ProgramImporter {
 public:
  ProgramImporter(const ProgramDesc& desc, const OpRegistry& registry,
                  const ImportOptions& options);
  Program Run() &&;

  // The ops on blocks and on tensor arrays, which are resolved here and have no definition.
  static Strings ControlFlowOps();

 private:
  struct Variable {
    VarDesc desc;
    // The depth of the block that declares it.
    size_t depth = 0;
    ValueId value = kNoValue;
    // Its value when a run starts, once something has needed that.
    ValueId initial = kNoValue;
    // The entries of a tensor array or a stack.
    Values list;
    bool is_stack = false;
    // Why it has no value although an op wrote it. That is an error only if something reads it.
    std::string obstacle;
  };

  struct Scope {
    std::unordered_map<std::string, Variable> variables;
    // What this block has written, in order, and the value of each before it did.
    std::vector<Variable*> written;
    std::unordered_map<Variable*, ValueId> before;
    // The op that runs the block, if the step decides whether or how often it runs.
    const OpDesc* run_by = nullptr;
  };

  // What a forward op became, for the gradient op that follows it in the file.
  struct ForwardRecord {
    const OpDesc* desc = nullptr;
    Attributes attributes;
    // Its inputs and its outputs.
    SlotValues values;
    std::vector<Op> ops;
  };

  void EnterBlock(int block, const OpDesc* run_by = nullptr);
  Variable& Lookup(const std::string& name);
  Variable& OnlyVariable(const OpDesc& op, std::string_view slot);
  TensorType DeclaredType(const VarDesc& var) const;
  ValueId Initial(Variable& variable);
  ValueId Read(Variable& variable);
  ValueId Read(const std::string& name) { return Read(Lookup(name)); }
  // Gives the variable a value that keeps its name.
  void Bind(Variable& variable, ValueId value);
  void Write(Variable& variable, ValueId value);
  void WriteAll(std::string_view slot, const Strings& names, const Values& values);
  bool IsInBody() const;
  Expr ExprOf(ValueId value) { return {state_.exprs, value}; }

  void ImportOps(int block);
  void ImportOp(const OpDesc& saved);
  void FollowOp(const OpDesc& op);
  OpDesc WithKnownAttributes(OpDesc op);
  void ImportForward(const OpDesc& saved, const OpDesc& op);
  SlotValues ImportPlainOp(const OpDesc& op, SlotValues inputs);
  SlotValues WithFinitePadding(SlotValues inputs);
  void AlignBounds(const OpDesc& op, SlotValues& inputs);
  // Follows the lengths and the known values through the open block's ops from `first` on.
  void Analyze(size_t first, bool propagates_lengths);
  void RestoreDataTypes(const OpDesc& op, SlotValues& outputs);
  Program WithoutLeftovers(Program program) const;

  void ImportGradient(const OpDesc& op);
  void ExpandGradient(const OpDesc& op, const OpDef& forward);
  bool Continues(const OpDesc& op, const ForwardRecord& record, bool by_value);
  // Null if its forward op was not recorded.
  const ForwardRecord* RecordFor(const OpDesc& op);
  void Remember(const OpDesc& saved, const OpDesc& op, SlotValues values, size_t first_op);

  static const std::map<std::string_view, void (ProgramImporter::*)(const OpDesc&)>& ControlFlow();
  std::optional<bool> KnownCondition(ValueId condition) const;
  void ImportInline(int block);
  void ImportConditional(const OpDesc& op);
  void ImportBranch(const OpDesc& op, ValueId condition);
  void ImportWhile(const OpDesc& op);
  void ImportLoop(const OpDesc& op, Variable& condition);
  std::vector<Variable*> CarriedBy(const OpDesc& loop, Variable& condition);
  void ImportSelect(const OpDesc& op);
  void ImportAssert(const OpDesc& op);
  bool HasValue(const Variable& variable) const;
  bool IsNeededLater(const Variable& variable) const;
  bool ImportOnArray(const OpDesc& op);
  void ImportArrayOp(const OpDesc& op);
  void ImportStackOp(const OpDesc& op);
  // Whether a list may change here. One cannot in a block that the step may skip or repeat.
  bool MayChange(Variable& list);
  void RequireEntries(Variable& array);
  int64_t KnownIndex(const OpDesc& op, std::string_view slot);

  const ProgramDesc& desc_;
  const ImportOptions& options_;
  Builder builder_;
  LoweringState state_;
  // Both count ops as ReachableOps lists them.
  std::unordered_map<const OpDesc*, size_t> positions_;
  std::unordered_map<std::string_view, size_t> last_reads_;
  // The first position that may still run: the next op's, or that of the outermost open loop.
  size_t next_position_ = 0;
  size_t loop_position_ = SIZE_MAX;
  int64_t imported_ops_ = 0;
  int64_t assertions_ = 0;
  OpImport::ImportContext context_;
  FusedVariables fused_;
  // A deque, so that pointers to variables stay valid as blocks open.
  std::deque<Scope> scopes_;
  Strings fetched_;
  // The variables that select_input reads.
  std::set<std::string> selected_;
  // By a value with a bounded size: the view of it that has its variable's name.
  std::unordered_map<ValueId, ValueId> marked_;
  // The values that `--fetch` can name, and whether lowering may have left ops that none needs.
  Values named_;
  bool has_leftovers_ = false;
  // By the type of a forward op whose gradient op is in the file, and by each value that it
  // touches.
  std::map<std::string, std::deque<ForwardRecord>, std::less<>> records_;
  std::unordered_map<ValueId, std::vector<const ForwardRecord*>> records_by_value_;
};

}  // namespace shakedown
