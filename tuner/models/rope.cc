#include "tuner/models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "ops/constant/constant.h"

namespace shakedown {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// The share of a frequency that stays as it is. The rest is divided by the scaling's factor.
double UnscaledShare(const RopeScaling& scaling, double base, int64_t width, int64_t pair,
                     double frequency) {
  const auto original = static_cast<double>(scaling.original_length);
  if (scaling.type == "linear") return 0;
  if (scaling.type == "llama3") {
    const double above = original * frequency / kTurn - scaling.low_freq_factor;
    const double range = scaling.high_freq_factor - scaling.low_freq_factor;
    return above <= 0 ? 0 : above >= range ? 1 : above / range;
  }
  if (scaling.type != "yarn") return 1;
  // The pair that turns so many times over the original length.
  const auto pair_with = [&](double turns) {
    return static_cast<double>(width) * std::log(original / (turns * kTurn)) / (2 * std::log(base));
  };
  const double fast = pair_with(scaling.beta_fast);
  const double slow = pair_with(scaling.beta_slow);
  const double low = std::max(scaling.truncate ? std::floor(fast) : fast, 0.0);
  const double high =
      std::min(scaling.truncate ? std::ceil(slow) : slow, static_cast<double>(width - 1));
  return 1 - std::clamp((static_cast<double>(pair) - low) / (high == low ? 0.001 : high - low), 0.0,
                        1.0);
}

// In fp32, so that far positions round as they do in transformers.
std::vector<float> RopeFrequencies(int64_t length, int64_t width, double base,
                                   const RopeScaling& scaling) {
  const int64_t half = width / 2;
  const bool is_long = length > scaling.original_length;
  if (scaling.type == "dynamic" && is_long) {
    const double stretch =
        static_cast<double>(length) / static_cast<double>(scaling.original_length);
    base *= std::pow(scaling.factor * (stretch - 1) + 1,
                     static_cast<double>(width) / static_cast<double>(width - 2));
  }
  const std::vector<double>& divisors = is_long ? scaling.long_factor : scaling.short_factor;
  Require(divisors.empty() || std::ssize(divisors) == half,
          "LongRoPE has {} factors, but a head has {} pairs to turn", divisors.size(), half);
  std::vector<float> frequencies(half);
  for (int64_t i = 0; i < half; ++i) {
    const float period =
        std::pow(static_cast<float>(base), static_cast<float>(i) / static_cast<float>(half));
    const float plain = 1 / (divisors.empty() ? period : static_cast<float>(divisors[i]) * period);
    const double kept = UnscaledShare(scaling, base, width, i, plain);
    frequencies[i] = static_cast<float>(plain * (kept + (1 - kept) / scaling.factor));
  }
  return frequencies;
}

}  // namespace

Rope::Rope(Builder& main, int64_t length, int64_t width, double base, const RopeScaling& scaling)
    : main_(main), width_(width) {
  // Every rank's context holds the tables.
  constexpr int64_t kMaxTable = 1 << 25;
  Require(width > 0 && width % 2 == 0, "rotary positions need heads of an even width, not {}",
          width);
  const int64_t half = width / 2;
  const Shape shape = {length, half};
  Require(2 * Elements(shape) <= kMaxTable,
          "--seq_len times the head width is past the limit of {}", kMaxTable);
  HostTensor cosines({DType::kFloat32, shape});
  HostTensor sines(cosines.type);
  const std::vector<float> frequencies = RopeFrequencies(length, width, base, scaling);
  const auto factor = static_cast<float>(scaling.attention_factor);
  for (int64_t position = 0; position < length; ++position) {
    for (int64_t i = 0; i < half; ++i) {
      const float angle = static_cast<float>(position) * frequencies[i];
      cosines.As<float>()[position * half + i] = std::cos(angle) * factor;
      sines.As<float>()[position * half + i] = std::sin(angle) * factor;
    }
  }
  cosines_ = EmitConstant(main, std::move(cosines));
  sines_ = EmitConstant(main, std::move(sines));
}

ValueId Rope::Apply(ValueId x) const {
  Values parts = {x};
  if (main_.TypeOf(x).shape.back() > width_)
    parts = main_.Add("split", {{"X", x}}, {{"axis", 3}, {"sections", Ints{width_, -1}}})
                .Operands("Out");
  parts[0] = main_.Emit("rotary_embedding", {{"X", parts[0]}, {"Cos", cosines_}, {"Sin", sines_}});
  return parts.size() == 1 ? parts[0] : main_.Emit("concat", {{"X", parts}}, {{"axis", 3}});
}

}  // namespace shakedown
