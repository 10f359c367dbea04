#include "ops/fusion/attention_matcher.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/half_float.h"
#include "ops/fusion/matching.h"
#include "ops/matmul/matmul.h"
#include "ops/random/dropout.h"

namespace shakedown {
namespace {

// Added to a score, this or less gives a weight of zero. It is what Paddle's models use.
constexpr double kHidesAKey = -1e4;

class AttentionMatcher {
 public:
  AttentionMatcher(const Editor& editor, TriangleFinder& triangles, const Op& softmax)
      : editor_(editor),
        triangles_(triangles),
        softmax_(editor.View(softmax)),
        scores_(softmax_.Dims("X")) {}

  std::optional<WrittenOutAttention> Run() && {
    const int64_t rank = std::ssize(scores_);
    if ((rank != 3 && rank != 4) || (softmax_.Int("axis") + rank) % rank != rank - 1)
      return std::nullopt;
    Take(softmax_.op());
    if (!FindScores(softmax_.Operand("X")) || !FindWeightedSum() || !HasFittingOperands())
      return std::nullopt;
    if (!IsClosed() && !(FindBackward() && IsClosed())) return std::nullopt;
    SimplifyMasks();
    TakeScaleOfQueries();
    return found_.scale != 0 && std::isfinite(static_cast<float>(found_.scale))
               ? std::optional(found_)
               : std::nullopt;
  }

 private:
  // Makes the op part of the form. Its results are `inner_` unless they leave the form.
  void Take(const Op& op, bool results_leave = false) {
    taken_.insert(&op);
    if (!results_leave) std::ranges::copy(Flatten(op.outputs), std::back_inserter(inner_));
  }

  bool IsClosed() const {
    return std::ranges::all_of(inner_, [&](ValueId value) {
      return !editor_.IsKept(value) &&
             std::ranges::all_of(editor_.Users(value),
                                 [&](const Op* user) { return taken_.contains(user); });
    });
  }

  // An op that changes a tensor only by rounding.
  bool PassesOn(const Op* op) const {
    if (IsOneOf(op, {"assign"})) return true;
    if (IsOneOf(op, {"dropout"})) {
      const DropoutRule rule = DropoutRule::Of(editor_.View(*op));
      return rule.chance == 0 && rule.factor == 1;
    }
    return IsOneOf(op, {"cast"}) && IsFloat(editor_.View(*op).Type("X").dtype) &&
           IsFloat(editor_.View(*op).Type("Out").dtype);
  }

  static bool IsMatmul(const Op* op) { return IsOneOf(op, {"matmul", "matmul_v2"}); }

  // The factor of a scale, or of a product or quotient with a constant, and the other operand.
  std::optional<std::pair<double, ValueId>> ScalingOf(const Op* op) const {
    if (const auto factor = FactorOf(editor_, op)) return std::pair(*factor, op->inputs[0][0]);
    if (!IsOneOf(op, {"elementwise_mul", "elementwise_div"})) return std::nullopt;
    const std::optional<double> fill = FillOf(editor_, op->inputs[1][0]);
    if (!fill || editor_.Dims(op->inputs[0][0]) != scores_) return std::nullopt;
    return std::pair(IsOneOf(op, {"elementwise_mul"}) ? *fill : 1 / *fill, op->inputs[0][0]);
  }

  // Follows a value up through scalings, whose factors it multiplies into `factor`.
  ValueId BehindScalings(ValueId value, double& factor) {
    for (const Op* op = editor_.Behind(value); op != nullptr; op = editor_.Behind(value)) {
      const auto scaling = PassesOn(op) ? std::pair(1.0, op->inputs[0][0]) : ScalingOf(op);
      if (!scaling) break;
      Take(*op);
      factor *= scaling->first;
      value = scaling->second;
    }
    return value;
  }

  // Whether the scores come from this operand of a sum, and not from the other.
  bool LeadsToMatmul(ValueId value, int most_ops = 8) const {
    const Op* const op = editor_.Behind(value);
    if (op == nullptr || most_ops == 0 || editor_.Dims(value) != scores_) return false;
    const auto leads = [&](const char* slot) {
      return editor_.View(*op).Has(slot) &&
             LeadsToMatmul(editor_.View(*op).Operand(slot), most_ops - 1);
    };
    return IsMatmul(op) || leads("X") || leads("Y");
  }

  // Returns the scores before this op masks them, or kNoValue if it is no such op.
  ValueId TakeMask(const Op* op) {
    for (const auto& [scores, mask] : OperandsOf(editor_, op, "elementwise_add")) {
      if (!LeadsToMatmul(scores)) continue;
      found_.masks.push_back(mask);
      return op->inputs[Unaliased(editor_, op->inputs[0][0]) == scores ? 0 : 1][0];
    }
    if (!IsOneOf(op, {"where"})) return kNoValue;
    const OpView where = editor_.View(*op);
    const std::optional<TriangularMask> holds = triangles_.Of(where.Operand("Condition"), scores_);
    if (!holds || holds->is_uniform()) return kNoValue;
    const auto fill = triangles_.Of(where.Operand(holds->seen != 0 ? "Y" : "X"), scores_);
    if (!fill || fill->hidden > kHidesAKey || !IsSquare()) return kNoValue;
    found_.causal = true;
    return where.Operand(holds->seen != 0 ? "X" : "Y");
  }

  bool IsSquare() const { return scores_.end()[-1] == scores_.end()[-2]; }

  bool FindScores(ValueId value) {
    for (const Op* op = editor_.Behind(value); op != nullptr; op = editor_.Behind(value)) {
      const ValueId before = PassesOn(op) ? op->inputs[0][0] : TakeMask(op);
      if (before == kNoValue) break;
      Take(*op);
      value = before;
    }
    // Where the other masks hide a whole row, the keys that `where` hides get some weight.
    if (found_.causal && !found_.masks.empty()) return false;
    value = BehindScalings(value, found_.scale);
    if (IsOneOf(editor_.Behind(value), {"tanh"})) {
      Take(*editor_.Behind(value));
      found_.softcap = found_.scale;
      value = BehindScalings(editor_.Behind(value)->inputs[0][0], found_.scale);
      if (!(found_.softcap > 0) || !std::isfinite(static_cast<float>(found_.softcap))) return false;
    }
    const Op* const matmul = editor_.Behind(value);
    if (!IsMatmul(matmul) || editor_.Dims(value) != scores_) return false;
    Take(*matmul);
    const MatmulShape shape = MatmulShape::Of(editor_.View(*matmul));
    found_.q = matmul->inputs[0][0];
    found_.k = matmul->inputs[1][0];
    found_.keys_by_rows = shape.transpose_y;
    found_.scale *= shape.alpha;
    return !shape.transpose_x;
  }

  // The first user that `accepts` takes, of the value or of what passes it on.
  template <typename Accepts>
  const Op* UserOf(ValueId& value, const Accepts& accepts) {
    for (const Op* const user : editor_.Users(value)) {
      if (taken_.contains(user)) continue;
      if (accepts(user)) return user;
      if (!PassesOn(user) || editor_.Users(user->outputs[0][0]).empty()) continue;
      Take(*user);
      value = user->outputs[0][0];
      return UserOf(value, accepts);
    }
    return nullptr;
  }

  // A matmul in which the value is X, transposed or not.
  const Op* MatmulOf(ValueId& value, bool transposed) {
    return UserOf(value, [&](const Op* op) {
      if (!IsMatmul(op) || op->inputs[0][0] != value || op->inputs[1][0] == value) return false;
      const MatmulShape shape = MatmulShape::Of(editor_.View(*op));
      return shape.transpose_x == transposed && shape.alpha == 1;
    });
  }

  bool FindWeightedSum() {
    weights_ = softmax_.Operand("Out");
    const Op* const next = UserOf(weights_, [&](const Op* op) {
      return IsMatmul(op) || (IsOneOf(op, {"dropout"}) && !PassesOn(op));
    });
    if (IsOneOf(next, {"dropout"})) {
      const OpView dropout = editor_.View(*next);
      const DropoutRule rule = DropoutRule::Of(dropout);
      if (rule.chance >= 1 || rule.factor != 1 / (1 - rule.chance) || dropout.Bool("fix_seed") ||
          !dropout.IntList("global_shape").empty() || !dropout.IntList("split_rings").empty())
        return false;
      Take(*(found_.dropout = next));
      weights_ = dropout.Operand("Out");
    }
    found_.last = MatmulOf(weights_, false);
    if (found_.last == nullptr) return false;
    Take(*found_.last, true);
    found_.v = found_.last->inputs[1][0];
    return !MatmulShape::Of(editor_.View(*found_.last)).transpose_y;
  }

  bool HasFittingOperands() const {
    const TensorType& q = editor_.program().type(found_.q);
    TensorType keys = q;
    if (q.shape.size() != scores_.size() ||
        !std::equal(scores_.begin(), scores_.end() - 1, q.shape.begin()))
      return false;
    keys.shape.end()[-2] = scores_.back();
    if (editor_.program().type(found_.v) != keys) return false;
    if (!found_.keys_by_rows) std::swap(keys.shape.end()[-1], keys.shape.end()[-2]);
    const auto spans_keys = [&](ValueId mask) {
      return !editor_.Dims(mask).empty() && editor_.Dims(mask).back() == scores_.back();
    };
    return editor_.program().type(found_.k) == keys &&
           AccumulationType(q.dtype) == DType::kFloat32 &&
           std::ranges::all_of(found_.masks, spans_keys);
  }

  // Whether the op is the matmul of these two, with each transposed or not.
  bool Multiplies(const Op* op, ValueId x, bool transpose_x, ValueId y, bool transpose_y) const {
    if (!IsMatmul(op) || op->inputs[0][0] != x || op->inputs[1][0] != y) return false;
    const MatmulShape shape = MatmulShape::Of(editor_.View(*op));
    return shape.transpose_x == transpose_x && shape.transpose_y == transpose_y && shape.alpha == 1;
  }

  // Takes the user of `among` that is this matmul.
  const Op* TakeMatmul(ValueId among, ValueId x, bool transpose_x, ValueId y, bool transpose_y,
                       bool result_leaves = true) {
    for (const Op* const user : editor_.Users(among)) {
      if (!Multiplies(user, x, transpose_x, y, transpose_y)) continue;
      Take(*user, result_leaves);
      return user;
    }
    return nullptr;
  }

  // Takes the op that reads the value as its `Out@GRAD`, and `saved` in `slot`.
  bool TakeGradientOp(ValueId& value, std::string_view name, const char* slot, ValueId saved) {
    const Op* const op = UserOf(value, [&](const Op* user) { return IsOneOf(user, {name}); });
    if (op == nullptr) return false;
    const OpView view = editor_.View(*op);
    if (view.Operand(slot) != saved || view.Operand("Out@GRAD") != value) return false;
    if (view.Has("Mask")
            ? DropoutRule::Of(view).factor != DropoutRule::Of(editor_.View(*found_.dropout)).factor
            : view.Int("axis") != softmax_.Int("axis"))
      return false;
    Take(*op);
    value = view.Operand("X@GRAD");
    return true;
  }

  // The ops that the gradient rules of the form's own ops give, without a cap or a `where`.
  bool FindBackward() {
    const Op* const dv = MatmulOf(weights_, true);
    if (dv == nullptr || found_.softcap != 0 || found_.causal) return false;
    const ValueId dout = dv->inputs[1][0];
    if (editor_.program().type(dout) != editor_.program().type(found_.q) ||
        !Multiplies(dv, weights_, true, dout, false))
      return false;
    Take(*dv, true);
    const Op* const dweights = TakeMatmul(dout, dout, false, found_.v, true, false);
    if (dweights == nullptr) return false;
    ValueId value = dweights->outputs[0][0];
    if (found_.dropout != nullptr && !TakeGradientOp(value, "dropout_grad", "Mask",
                                                     editor_.View(*found_.dropout).Operand("Mask")))
      return false;
    if (!TakeGradientOp(value, "softmax_grad", "Out", softmax_.Operand("Out"))) return false;
    double scale = 1;
    for (const Op* op = editor_.SoleUser(value); PassesOn(op) || FactorOf(editor_, op);
         op = editor_.SoleUser(value)) {
      Take(*op);
      scale *= FactorOf(editor_, op).value_or(1);
      value = op->outputs[0][0];
    }
    const Op* const dq = TakeMatmul(value, value, false, found_.k, !found_.keys_by_rows);
    const Op* const dk = found_.keys_by_rows ? TakeMatmul(value, value, true, found_.q, false)
                                             : TakeMatmul(value, found_.q, true, value, false);
    if (dq == nullptr || dk == nullptr ||
        !(std::abs(scale - found_.scale) <= 1e-6 * std::abs(scale)))
      return false;
    found_.backward = {std::min(dv, dweights), dout, dq->outputs[0][0], dk->outputs[0][0],
                       dv->outputs[0][0]};
    return found_.backward->first > found_.last;
  }

  // Beside another mask, a finite causal one stays: where that hides a whole row, later keys get
  // some weight.
  void SimplifyMasks() {
    const bool alone = found_.masks.size() == 1;
    std::erase_if(found_.masks, [&](ValueId mask) {
      const std::optional<TriangularMask> added = triangles_.Of(mask, scores_);
      if (!added || added->seen != 0 || !IsSquare() ||
          added->hidden > (alone ? kHidesAKey : -INFINITY))
        return false;
      return found_.causal = true;
    });
  }

  // Paddle's MultiHeadAttention scales the queries, not the scores.
  void TakeScaleOfQueries() {
    const Op* const scale = editor_.Behind(found_.q);
    const std::optional<double> factor = FactorOf(editor_, scale);
    const auto is_taken = [&](const Op* user) { return taken_.contains(user); };
    if (!factor || found_.q == found_.k || found_.q == found_.v ||
        !std::ranges::all_of(editor_.Users(found_.q), is_taken))
      return;
    if (found_.backward) {
      const Op* const gradient = editor_.SoleUser(found_.backward->dq);
      if (FactorOf(editor_, gradient) != factor) return;
      found_.backward->dq = gradient->outputs[0][0];
    }
    found_.q = scale->inputs[0][0];
    found_.scale *= *factor;
  }

  const Editor& editor_;
  TriangleFinder& triangles_;
  OpView softmax_;
  Shape scores_;
  WrittenOutAttention found_;
  // What the values are multiplied by, after dropout.
  ValueId weights_ = kNoValue;
  std::set<const Op*> taken_;
  Values inner_;
};

}  // namespace

std::optional<WrittenOutAttention> MatchAttention(const Editor& editor, TriangleFinder& triangles,
                                                  const Op& softmax) {
  return AttentionMatcher(editor, triangles, softmax).Run();
}

}  // namespace shakedown
