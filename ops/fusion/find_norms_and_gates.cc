#include <algorithm>

#include "graph/half_float.h"
#include "ops/common/broadcast.h"
#include "ops/elementwise/activation.h"
#include "ops/elementwise/scale.h"
#include "ops/fusion/canonicalize.h"
#include "ops/fusion/matching.h"

namespace shakedown {
namespace {

// The op that writes a value which only one op reads.
const Op* SoleProducer(const Editor& editor, ValueId value) {
  return editor.SoleUser(value) != nullptr ? editor.Behind(value) : nullptr;
}

bool IsPower(const Editor& editor, const Op* op, double exponent) {
  return IsOneOf(op, {"pow"}) && Flatten(op->inputs).size() == 1 &&
         editor.View(*op).Real("factor") == exponent;
}

// Whether `value` is the mean of the squares of `x` along its last dimension, with that kept.
bool IsMeanSquare(const Editor& editor, ValueId value, ValueId x) {
  const Op* const mean = SoleProducer(editor, value);
  Shape rows = editor.Dims(x);
  rows.back() = 1;
  if (!IsOneOf(mean, {"reduce_mean"}) || editor.Dims(value) != rows) return false;
  const Op* const square = SoleProducer(editor, mean->inputs[0][0]);
  if (!IsOneOf(square, {"square", "elementwise_mul"}) && !IsPower(editor, square, 2)) return false;
  return std::ranges::all_of(Flatten(square->inputs),
                             [&](ValueId input) { return Unaliased(editor, input) == x; });
}

// The epsilon, if `value` is that mean plus a constant.
std::optional<double> EpsilonOf(const Editor& editor, ValueId value, ValueId x) {
  const Op* const op = SoleProducer(editor, value);
  if (IsOneOf(op, {"scale"}) && Flatten(op->inputs).size() == 1) {
    const ScaleRule rule = ScaleRule::Of(editor.View(*op));
    if (rule.scale == 1 && IsMeanSquare(editor, op->inputs[0][0], x))
      return rule.before + rule.after;
  }
  for (const auto& [mean, constant] : OperandsOf(editor, op, "elementwise_add")) {
    if (IsMeanSquare(editor, mean, x) && editor.Dims(mean) == editor.Dims(value))
      return FillOf(editor, constant);
  }
  return std::nullopt;
}

// The input and the epsilon, if the op gives x / sqrt(mean(x^2) + epsilon).
std::optional<std::pair<ValueId, double>> NormalizationOf(const Editor& editor, const Op* op) {
  const bool divides = IsOneOf(op, {"elementwise_div"});
  auto orders = OperandsOf(editor, op, divides ? "elementwise_div" : "elementwise_mul");
  if (divides && !orders.empty()) orders.pop_back();
  for (const auto& [x, spread] : orders) {
    const Op* const root = SoleProducer(editor, spread);
    const TensorType& type = editor.program().type(x);
    if (type.rank() == 0 || AccumulationType(type.dtype) != DType::kFloat32 ||
        (!IsOneOf(root, {divides ? "sqrt" : "rsqrt"}) &&
         !IsPower(editor, root, divides ? 0.5 : -0.5)))
      continue;
    const std::optional<double> epsilon = EpsilonOf(editor, root->inputs[0][0], x);
    if (epsilon && *epsilon >= 0) return std::pair(x, *epsilon);
  }
  return std::nullopt;
}

// The input and the name of the function, if the op is an activation that can be a gate.
std::optional<std::pair<ValueId, const char*>> GateOf(const Editor& editor, const Op* op) {
  if (IsOneOf(op, {"silu", "swish"}) && SwishBeta(editor.View(*op)) == 1)
    return std::pair(op->inputs[0][0], "silu");
  if (IsOneOf(op, {"gelu"}))
    return std::pair(op->inputs[0][0], editor.View(*op).Bool("approximate") ? "gelu_tanh" : "gelu");
  for (const auto& [x, other] : OperandsOf(editor, op, "elementwise_mul")) {
    const Op* const sigmoid = SoleProducer(editor, other);
    if (IsOneOf(sigmoid, {"sigmoid"}) && Unaliased(editor, sigmoid->inputs[0][0]) == x)
      return std::pair(x, "silu");
  }
  return std::nullopt;
}

}  // namespace

void FindRmsNorms(Editor& editor) {
  for (const Op& op : editor.program().ops) {
    for (const auto& [normal, weight] : OperandsOf(editor, &op, "elementwise_mul")) {
      const auto form = NormalizationOf(editor, SoleProducer(editor, normal));
      if (!form || editor.Dims(weight) != Shape{editor.Dims(normal).back()}) continue;
      Builder& builder = editor.Before(op);
      editor.Replace(
          op.outputs[0][0],
          builder.Emit("rms_norm",
                       {{"X", form->first}, {"Scale", CastTo(builder, weight, DType::kFloat32)}},
                       {{"epsilon", form->second}}));
      break;
    }
  }
}

void FindGatedActivations(Editor& editor) {
  for (const Op& op : editor.program().ops) {
    for (const auto& [gate, other] : OperandsOf(editor, &op, "elementwise_mul")) {
      const TensorType& type = editor.program().type(gate);
      const auto form = GateOf(editor, SoleProducer(editor, gate));
      if (!form || gate == other || type != editor.program().type(other) ||
          AccumulationType(type.dtype) != DType::kFloat32)
        continue;
      const ValueId gated = editor.Before(op).Emit(
          "gated_activation", {{"X", form->first}, {"Y", other}}, {{"activation", form->second}});
      editor.Replace(op.outputs[0][0], gated);
      break;
    }
  }
}

}  // namespace shakedown
