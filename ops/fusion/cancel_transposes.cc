#include <algorithm>

#include "ops/fusion/canonicalize.h"
#include "ops/fusion/matching.h"
#include "ops/shape/transpose.h"

namespace shakedown {
namespace {

// Moves a transpose up through the ops before it, where it then meets its inverse on every path.
class TransposeCanceller {
 public:
  explicit TransposeCanceller(Editor& editor) : editor_(editor) {}

  void Run() {
    for (const Op& op : editor_.program().ops) {
      if (!op.Is(Trait::kTranspose)) continue;
      const Ints permutation = Permutation(editor_.View(op));
      if (!Cancels(op.inputs[0][0], permutation, 0)) continue;
      const ValueId moved = Moved(op.inputs[0][0], permutation);
      editor_.Before(op);
      editor_.Replace(op.outputs[0][0], moved);
    }
  }

 private:
  static constexpr int kMostDepth = 8;

  // Each of these treats all orders of the dimensions alike, given its axis.
  bool Commutes(const Op* op) const {
    return IsOneOf(op, {"assign", "cast", "concat", "split"}) || FactorOf(editor_, op);
  }

  bool Cancels(ValueId value, const Ints& permutation, int depth) {
    if (std::ranges::is_sorted(permutation)) return true;
    const Op* const op = editor_.Behind(value);
    if (op == nullptr || depth == kMostDepth) return false;
    if (op->Is(Trait::kTranspose))
      return Cancels(op->inputs[0][0], Composed(*op, permutation), depth + 1);
    // With another user, the op would run in both orders.
    return Commutes(op) && op->inputs[0].size() <= 3 && editor_.SoleUser(value) != nullptr &&
           std::ranges::all_of(op->inputs[0], [&](ValueId input) {
             return Cancels(input, permutation, depth + 1);
           });
  }

  Ints Composed(const Op& transpose, const Ints& then) const {
    return Permuted(Permutation(editor_.View(transpose)), then);
  }

  // The value, transposed. Each op that it passes is repeated in that op's own place.
  ValueId Moved(ValueId value, const Ints& permutation) {
    if (std::ranges::is_sorted(permutation)) return value;
    if (const auto found = moved_.find({value, permutation}); found != moved_.end())
      return found->second;
    const Op& op = *editor_.Behind(value);
    if (op.Is(Trait::kTranspose)) return Moved(op.inputs[0][0], Composed(op, permutation));
    Values inputs = op.inputs[0];
    for (ValueId& input : inputs) input = Moved(input, permutation);
    Attributes attributes = op.attributes;
    if (attributes.contains("axis")) {
      const int64_t rank = std::ssize(permutation);
      const int64_t axis = (editor_.View(op).Int("axis") + rank) % rank;
      attributes["axis"] = std::ranges::find(permutation, axis) - permutation.begin();
    }
    const Values results =
        editor_.Before(op).Add(op.def->name, {{"X", inputs}}, attributes).op().outputs[0];
    for (size_t i = 0; i < results.size(); ++i)
      moved_[{op.outputs[0][i], permutation}] = results[i];
    return moved_.at({value, permutation});
  }

  Editor& editor_;
  std::map<std::pair<ValueId, Ints>, ValueId> moved_;
};

}  // namespace

void CancelTransposes(Editor& editor) { TransposeCanceller(editor).Run(); }

}  // namespace shakedown
