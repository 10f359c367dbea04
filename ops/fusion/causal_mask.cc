#include "ops/fusion/causal_mask.h"

#include <algorithm>
#include <cmath>

#include "ops/elementwise/scale.h"
#include "ops/fusion/matching.h"
#include "ops/shape/slice.h"

namespace shakedown {
namespace {

bool HaveSameMatrices(const Shape& a, const Shape& b) {
  return a.size() >= 2 && b.size() >= 2 && std::equal(a.end() - 2, a.end(), b.end() - 2);
}

// One element of the op's result, from one of each input.
std::optional<double> ElementOf(const OpView& op, const std::vector<double>& in) {
  const std::string& name = op.def().name;
  if (name == "cast" && in.size() == 1) return in[0];
  if (name == "logical_not") return in[0] == 0;
  if (name == "where") return in[0] != 0 ? in[1] : in[2];
  if (name == "scale" && in.size() == 1) {
    const ScaleRule rule = ScaleRule::Of(op);
    return (in[0] + rule.before) * rule.scale + rule.after;
  }
  if (in.size() != 2 || (op.attributes().contains("axis") && op.Int("axis") != -1))
    return std::nullopt;
  if (name == "elementwise_add") return in[0] + in[1];
  if (name == "elementwise_sub") return in[0] - in[1];
  if (name == "elementwise_mul") return in[0] * in[1];
  if (name == "equal") return in[0] == in[1];
  if (name == "not_equal") return in[0] != in[1];
  return std::nullopt;
}

// Empty for a number that the type may not hold as it is.
std::optional<double> Stored(std::optional<double> number, DType dtype) {
  if (!number || std::isnan(*number)) return std::nullopt;
  if (dtype == DType::kBool) return *number != 0;
  if (*number == 0 || *number == 1) return number;
  if (dtype == DType::kFloat32) return static_cast<float>(*number);
  // In half precision, a number that hides a key still does after rounding.
  return IsFloat(dtype) && *number <= -1e4 ? number : std::nullopt;
}

}  // namespace

std::optional<TriangularMask> TriangleFinder::Of(ValueId value, const Shape& shape, int depth) {
  constexpr int kMostDepth = 32;
  if (!known_.contains(value)) {
    const Op* const op = editor_.chains().Producer(value);
    std::optional<TriangularMask> found;
    if (const std::optional<double> fill = FillOf(editor_, value)) {
      found = TriangularMask{*fill, *fill};
    } else if (op != nullptr && depth < kMostDepth && op->outputs[0] == Values{value}) {
      found = OfResult(editor_.View(*op), depth + 1);
    }
    known_[value] = found;
  }
  const std::optional<TriangularMask> found = known_[value];
  return found && (found->is_uniform() || HaveSameMatrices(editor_.Dims(value), shape))
             ? found
             : std::nullopt;
}

std::optional<TriangularMask> TriangleFinder::OfResult(const OpView& op, int depth) {
  if (IsPlainView(&op.op()) || op.Is(Trait::kBroadcast))
    return Of(op.Operand("X"), op.Dims("Out"), depth);
  if (op.def().name == "slice") {
    const SliceBox box = SliceBox::Of(op);
    const auto is_zero = [](int64_t start) { return start == 0; };
    if (box.sizes != op.Dims("Out") || !std::ranges::all_of(box.starts, is_zero))
      return std::nullopt;
    return Of(op.Operand("Input"), op.Dims("Input"), depth);
  }
  if (op.def().name != "tril_triu") return OfElementwise(op, depth);
  const std::optional<TriangularMask> x = Of(op.Operand("X"), op.Dims("X"), depth);
  if (!x || op.Int("diagonal") != (op.Bool("lower") ? 0 : 1)) return std::nullopt;
  return op.Bool("lower") ? TriangularMask{x->seen, 0} : TriangularMask{0, x->hidden};
}

std::optional<TriangularMask> TriangleFinder::OfElementwise(const OpView& op, int depth) {
  if (!op.Has("Out") || !op.Has("X")) return std::nullopt;
  std::vector<double> seen;
  std::vector<double> hidden;
  for (const ValueId input : Flatten(op.op().inputs)) {
    const std::optional<TriangularMask> operand = Of(input, op.Dims("Out"), depth);
    if (!operand) return std::nullopt;
    seen.push_back(operand->seen);
    hidden.push_back(operand->hidden);
  }
  const DType dtype = op.Type("Out").dtype;
  const std::optional<double> below = Stored(ElementOf(op, seen), dtype);
  const std::optional<double> above = Stored(ElementOf(op, hidden), dtype);
  return below && above ? std::optional(TriangularMask{*below, *above}) : std::nullopt;
}

}  // namespace shakedown
