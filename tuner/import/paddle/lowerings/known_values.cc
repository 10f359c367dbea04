#include "tuner/import/paddle/lowerings/known_values.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "graph/contents.h"
#include "ops/registries.h"
#include "tuner/import/expr/expr.h"

namespace shakedown {
namespace {

bool IsTrackable(const TensorType& type) {
  return IsNative(type.dtype) && type.elements() > 0 && type.elements() <= kMaxKnownElements;
}

// Elements are kept as doubles, which hold integers exactly only up to this.
bool AreExact(const Reals& numbers) {
  return std::ranges::all_of(numbers, [](double number) { return std::abs(number) < 0x1p53; });
}

Reals ContentsOf(const Value& value) {
  Reals numbers;
  for (const int64_t content : value.contents.value())
    numbers.push_back(IsFloat(value.type.dtype) ? FromContent<double>(content)
                                                : static_cast<double>(content));
  return numbers;
}

ValueId EmitElements(Builder& builder, const TensorType& type, const Reals& numbers) {
  return builder.Emit("assign_value", {},
                      {{"shape", type.shape}, {"dtype", Code(type.dtype)}, {"values", numbers}});
}

// Whether the op's extremes are at the extremes of this input. They are at opposite ones for the
// second operand of a difference.
bool IsMonotoneIn(const Op& op, std::string_view slot, const ValueRange& range) {
  static const std::set<std::string_view> monotone = {"scale",           "sum",
                                                      "cumsum",          "reduce_sum",
                                                      "reduce_max",      "reduce_min",
                                                      "elementwise_add", "elementwise_sub",
                                                      "elementwise_max", "elementwise_min"};
  if (op.Is(Trait::kDataMovement)) return slot != "Index";
  if (op.Is(Trait::kCast)) return std::ranges::min(range.low) >= 0;
  if (op.def->name == "elementwise_mul") return std::ranges::min(range.low) >= 0;
  return monotone.contains(op.def->name);
}

}  // namespace

ValueRange ValueRange::Union(const ValueRange& other) const {
  ValueRange both = *this;
  for (size_t i = 0; i < low.size(); ++i) {
    both.low[i] = std::min(low[i], other.low.at(i));
    both.high[i] = std::max(high[i], other.high.at(i));
  }
  return both;
}

void KnownValues::SetRange(ValueId value, ValueRange range) {
  if (IsTrackable(builder_.TypeOf(value)) && AreExact(range.low) && AreExact(range.high))
    ranges_[value] = std::move(range);
}

std::optional<ValueRange> KnownValues::RangeOf(ValueId value) const {
  if (const Value& own = builder_.program().values[value]; own.contents) {
    const Reals numbers = ContentsOf(own);
    return ValueRange{numbers, numbers};
  }
  const auto found = ranges_.find(value);
  return found == ranges_.end() ? std::nullopt : std::optional(found->second);
}

std::optional<Reals> KnownValues::Elements(ValueId value) const {
  const std::optional<ValueRange> range = RangeOf(value);
  return range && range->is_exact() ? std::optional(range->low) : std::nullopt;
}

ValueId KnownValues::Constant(const TensorType& type, const Reals& elements) {
  const ValueId value = EmitElements(builder_, type, elements);
  SetRange(value, {elements, elements});
  return value;
}

ValueId KnownValues::AsConstant(ValueId value) {
  const std::optional<Reals> elements = Elements(value);
  if (!elements || builder_.program().values[value].contents) return value;
  return Constant(builder_.TypeOf(value), *elements);
}

std::vector<Reals> KnownValues::Run(const Op& op,
                                    const std::unordered_map<ValueId, Reals>& inputs) {
  Builder alone(builder_.registry());
  Arguments arguments;
  std::vector<Reals> results;
  try {
    for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
      for (ValueId& input :
           arguments.emplace_back(op.def->inputs[slot].name, op.inputs[slot]).values)
        input = EmitElements(alone, builder_.TypeOf(input), inputs.at(input));
    }
    for (const ValueId output :
         Flatten(alone.AddCopy(builder_.program(), op, arguments, {}).op().outputs)) {
      const Value& value = alone.program().values[output];
      Reals& numbers = results.emplace_back(value.contents ? ContentsOf(value) : Reals());
      if (value.contents || !IsTrackable(value.type)) continue;
      if (!kernels_) kernels_ = CpuKernels();
      const std::optional<HostTensor> tensor = Evaluate(alone.program(), output, *kernels_);
      if (!tensor) return {};
      for (int64_t i = 0; i < value.type.elements(); ++i) numbers.push_back(tensor->At(i));
    }
  } catch (const Error&) {
    // The step reports it, if it ever runs this op.
    return {};
  }
  return results;
}

void KnownValues::Learn(const Op& op) {
  const Program& program = builder_.program();
  const Values outputs = Flatten(op.outputs);
  if (outputs.empty() || program.values[outputs[0]].contents || ranges_.contains(outputs[0]) ||
      !IsTrackable(program.type(outputs[0])) || op.def->random || IsConditional(op) ||
      op.Is(Trait::kCollective) || op.Is(Trait::kLoopArguments) || op.Is(Trait::kBoundedShape))
    return;
  std::unordered_map<ValueId, Reals> lows;
  std::unordered_map<ValueId, Reals> highs;
  bool are_monotone = true;
  for (size_t slot = 0; slot < op.inputs.size(); ++slot) {
    const std::string& name = op.def->inputs[slot].name;
    for (const ValueId input : op.inputs[slot]) {
      std::optional<ValueRange> range = RangeOf(input);
      if (!range || !AreExact(range->low)) return;
      are_monotone &=
          IsMonotoneIn(op, name, *range) || (range->is_exact() && op.Is(Trait::kDataMovement));
      if (op.def->name == "elementwise_sub" && name == "Y") std::swap(range->low, range->high);
      lows[input] = std::move(range->low);
      highs[input] = std::move(range->high);
    }
  }
  if (lows != highs && !are_monotone) return;
  const std::vector<Reals> least = Run(op, lows);
  const std::vector<Reals> most = lows == highs ? least : Run(op, highs);
  for (size_t i = 0; i < std::min(least.size(), most.size()); ++i) {
    if (!least[i].empty())
      SetRange(outputs[i], ValueRange{least[i], least[i]}.Union({most[i], most[i]}));
  }
}

}  // namespace shakedown
