#include "tuner/import/torch/expert_order.h"

#include <algorithm>

#include "graph/passes/editor.h"
#include "ops/fusion/matching.h"
#include "tuner/import/expr/expr_shapes.h"

namespace shakedown::aten {
namespace {

// Computes the tensors whose rows are in the order of one sort again, in the order before it.
class Unsorter {
 public:
  Unsorter(Editor& editor, const Op& sort) : editor_(editor), sort_(editor.View(sort)) {}

  // Whether each row of the value follows from the same row of the sort's results.
  bool IsSorted(ValueId value, int depth = 0) {
    constexpr int kMostDepth = 256;
    if (!is_sorted_.contains(value)) {
      const Op* const op = editor_.Behind(value);
      bool sorted = op == &sort_.op();
      if (!sorted && op != nullptr && depth < kMostDepth &&
          !editor_.program().values[value].stop_gradient) {
        const Values rows = RowInputs(*op);
        sorted = !rows.empty();
        for (const ValueId input : rows) sorted = sorted && IsSorted(input, depth + 1);
      }
      is_sorted_[value] = sorted;
    }
    return is_sorted_[value];
  }

  ValueId Unsorted(ValueId value, const Op& anchor) {
    if (value == sort_.Operand("Out")) return sort_.Operand("X");
    if (unsorted_.contains(value)) return unsorted_[value];
    const Op& op = *editor_.Behind(value);
    if (const int64_t copies = CopiesOfEachRow(op); copies > 0) {
      ExprBuilder exprs(At(op, anchor));
      const Expr rows = Unsqueeze(Expr(exprs, op.inputs[0][0]), 1);
      return unsorted_[value] = Regroup(Expand(rows, rows.ShapeWith(1, copies)), 0, 1, {-1}).id();
    }
    if (&op == &sort_.op())
      return unsorted_[value] = ExprBuilder(At(op, anchor)).Arange(sort_.Size("X")).id();
    const Values rows = RowInputs(op);
    Arguments inputs;
    for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
      Values& values = inputs.emplace_back(op.def->inputs[slot].name, op.inputs[slot]).values;
      for (ValueId& input : values) {
        if (std::ranges::count(rows, input) > 0) input = Unsorted(input, anchor);
      }
    }
    const Values results =
        Flatten(At(op, anchor).Add(op.def->name, inputs, op.attributes).op().outputs);
    for (size_t i = 0; const ValueId output : Flatten(op.outputs)) unsorted_[output] = results[i++];
    return unsorted_[value];
  }

 private:
  Builder& At(const Op& original, const Op& anchor) {
    Builder& builder = editor_.Before(anchor);
    builder.SetScope(original.scope);
    return builder;
  }

  // The inputs whose rows give the same rows of the op's results. None if it mixes rows.
  Values RowInputs(const Op& op) const {
    const OpView view = editor_.View(op);
    const Shape& out = editor_.Dims(op.outputs[0][0]);
    if (!op.def->sharding || out.empty() || out[0] != sort_.Size("X")) return {};
    ShardingRule rule = op.def->sharding(view);
    const std::string labels = rule.of_slot[op.def->outputs[0].name];
    Values rows;
    for (const Slot& slot : op.def->inputs) {
      if (labels.empty() || labels[0] == '.' || !view.Has(slot.name)) continue;
      const size_t dim = rule.of_slot[slot.name].find(labels[0]);
      if (dim == std::string::npos) continue;
      if (dim > 0) return {};
      std::ranges::copy(view.Operands(slot.name), std::back_inserter(rows));
    }
    return rows;
  }

  // k, if the op is x[order // k], which in the first order just repeats each row; else 0.
  int64_t CopiesOfEachRow(const Op& op) const {
    if (!IsOneOf(&op, {"index_select"}) || editor_.View(op).Int("dim") != 0) return 0;
    ValueId index = op.inputs[1][0];
    double copies = 1;
    if (const Op* const division = editor_.Behind(index);
        IsOneOf(division, {"elementwise_floordiv"})) {
      copies = FillOf(editor_, division->inputs[1][0]).value_or(0);
      index = division->inputs[0][0];
    }
    const auto rows = static_cast<double>(editor_.Dims(op.inputs[0][0])[0]);
    return index == sort_.Operand("Indices") &&
                   rows * copies == static_cast<double>(sort_.Size("X"))
               ? static_cast<int64_t>(copies)
               : 0;
  }

  Editor& editor_;
  OpView sort_;
  std::map<ValueId, bool> is_sorted_;
  std::map<ValueId, ValueId> unsorted_;
};

// The sort whose order `index` undoes, as argsort(order) and `index[order] = arange` do.
const Op* SortUndoneBy(const Editor& editor, ValueId index) {
  const Op* const op = editor.Behind(index);
  ValueId order = kNoValue;
  if (IsOneOf(op, {"argsort"}) && index == op->outputs[1][0] &&
      !editor.View(*op).Bool("descending"))
    order = op->inputs[0][0];
  if (IsOneOf(op, {"put_along_axis"}) && editor.View(*op).String("Reduce") == "assign") {
    const Op* const range = editor.Behind(op->inputs[2][0]);
    if (IsOneOf(range, {"range"}) && editor.View(*range).Real("start") == 0 &&
        editor.View(*range).Real("step") == 1)
      order = op->inputs[1][0];
  }
  const Op* const sort = order == kNoValue ? nullptr : editor.Behind(order);
  return IsOneOf(sort, {"argsort"}) && order == sort->outputs[1][0] &&
                 editor.Dims(order) == editor.Dims(index)
             ? sort
             : nullptr;
}

}  // namespace

void KeepExpertRowsInTokenOrder(Program& forward, const OpRegistry& registry) {
  if (!HasOp(forward, {"expert_matmul"})) return;
  Editor editor(forward, registry, LiveOut(forward));
  for (const Op& op : forward.ops) {
    if (!IsOneOf(&op, {"index_select"}) || editor.View(op).Int("dim") != 0) continue;
    const Op* const sort = SortUndoneBy(editor, op.inputs[1][0]);
    if (sort == nullptr) continue;
    Unsorter unsorter(editor, *sort);
    if (unsorter.IsSorted(op.inputs[0][0]))
      editor.Replace(op.outputs[0][0], unsorter.Unsorted(op.inputs[0][0], op));
  }
  editor.Finish();
}

}  // namespace shakedown::aten
