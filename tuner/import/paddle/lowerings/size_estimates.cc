#include "tuner/import/paddle/lowerings/size_estimates.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

namespace shakedown {
namespace {

// A larger input is an image or the like, which is not worth reading for this.
constexpr int64_t kMostElementsOfSizes = 4096;

using Extremes = SizeEstimates::Extremes;

// The extremes of these ops are at the extremes of their operands.
std::optional<Extremes> ThroughArithmetic(std::string_view op, const Extremes& x,
                                          const Extremes& y) {
  static const std::map<std::string_view, double (*)(double, double)> functions = {
      {"elementwise_add", [](double a, double b) { return a + b; }},
      {"elementwise_sub", [](double a, double b) { return a - b; }},
      {"elementwise_mul", [](double a, double b) { return a * b; }},
      {"elementwise_div", [](double a, double b) { return a / b; }},
      {"elementwise_floordiv", [](double a, double b) { return std::floor(a / b); }},
      {"elementwise_max", [](double a, double b) { return std::max(a, b); }},
      {"elementwise_min", [](double a, double b) { return std::min(a, b); }}};
  const auto found = functions.find(op);
  if (found == functions.end() || (op.ends_with("div") && y.first <= 0)) return std::nullopt;
  const auto apply = found->second;
  return std::minmax({apply(x.first, y.first), apply(x.first, y.second), apply(x.second, y.first),
                      apply(x.second, y.second)});
}

}  // namespace

std::optional<Extremes> SizeEstimates::Find(ValueId value) const {
  if (const std::optional<ValueRange> range = known_.RangeOf(value); range && !range->low.empty())
    return Extremes(std::ranges::min(range->low), std::ranges::max(range->high));
  const auto found = extremes_.find(value);
  return found == extremes_.end() ? std::nullopt : found->second;
}

std::optional<Extremes> SizeEstimates::Through(const Op& op) const {
  static const std::set<std::string_view> rounding = {"floor", "ceil", "round", "cast"};
  static const std::set<std::string_view> choosing = {"where", "reduce_max", "reduce_min"};
  const OpView view(builder_.program(), op);
  const std::string& name = op.def->name;
  if (name == "fill_constant") return Extremes(view.Real("value"), view.Real("value"));
  std::vector<Extremes> operands;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    const Slot& input = op.def->inputs[slot];
    if (input.index_limit || input.shape_only || input.name == "Condition") continue;
    for (const ValueId value : op.inputs[slot]) {
      const std::optional<Extremes> operand = Find(value);
      if (!operand) return std::nullopt;
      operands.push_back(*operand);
    }
  }
  if (operands.empty()) return std::nullopt;
  const auto [low, high] = operands.front();
  if (rounding.contains(name)) return Extremes(std::floor(low), std::ceil(high));
  if (name == "scale") {
    const double scale = view.Real("scale");
    const double bias = view.Real("bias") * (view.Bool("bias_after_scale") ? 1 : scale);
    return std::minmax({low * scale + bias, high * scale + bias});
  }
  if (op.Is(Trait::kDataMovement) || op.def->view || choosing.contains(name))
    return Extremes(std::ranges::min(operands, {}, &Extremes::first).first,
                    std::ranges::max(operands, {}, &Extremes::second).second);
  return ThroughArithmetic(name, operands.front(), operands.back());
}

std::optional<double> SizeEstimates::Most(ValueId value) {
  if (!extremes_of_feed) return std::nullopt;
  const Program& program = builder_.program();
  for (const ValueId feed : program.feeds) {
    if (!extremes_.contains(feed) && program.type(feed).elements() <= kMostElementsOfSizes)
      extremes_[feed] = extremes_of_feed(program.name(feed));
  }
  for (; followed_ < program.ops.size(); ++followed_) {
    const Op& op = program.ops[followed_];
    if (IsConditional(op) || op.outputs.empty()) continue;
    for (const ValueId output : op.outputs.front()) extremes_[output] = Through(op);
  }
  const std::optional<Extremes> extremes = Find(value);
  return extremes && std::abs(extremes->second) < 0x1p31 ? std::optional(extremes->second)
                                                         : std::nullopt;
}

}  // namespace shakedown
