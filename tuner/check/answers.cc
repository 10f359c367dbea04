#include "tuner/check/answers.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "tuner/trial/digest.h"

namespace shakedown {
namespace {

constexpr int64_t kMostSamples = 32;
// Enough to tell any two floats apart.
constexpr int kFloatDigits = 9;

Deviation Between(double reference, double actual, double scale) {
  const double relative = reference == actual ? 0 : std::abs(actual - reference) / scale;
  // So that a NaN is beyond every tolerance.
  return {"", reference, actual, std::isnan(relative) ? INFINITY : relative};
}

// Probabilities matter however small they are, so an output that is all positive is judged element
// by element. In any other, terms have cancelled and left errors of the size of a typical element.
Deviation WorstOf(const std::string& name, const std::vector<double>& reference,
                  const std::vector<double>& actual, bool exact, const char* noun) {
  // Paddle's softmax gives no less than exp(-64).
  double floor = 1e-23;
  if (std::ranges::any_of(reference, [](double number) { return number <= 0; })) {
    floor +=
        std::sqrt(std::inner_product(reference.begin(), reference.end(), reference.begin(), 0.0) /
                  static_cast<double>(reference.size()));
  }
  Deviation worst;
  size_t position = 0;
  for (size_t i = 0; i < reference.size(); ++i) {
    const Deviation one =
        Between(reference[i], actual[i], exact ? 0 : std::abs(reference[i]) + floor);
    if (one.relative <= worst.relative) continue;
    worst = one;
    position = i;
  }
  worst.what = fmt::format("{} {} of output {}", noun, position, name);
  return worst;
}

Deviation OfOutput(const std::string& name, const OutputSummary& reference,
                   const OutputSummary& actual) {
  const std::optional<DType> dtype = DTypeNamed(actual.type.substr(0, actual.type.find('[')));
  const bool exact = !IsFloat(dtype.value());
  Deviation worst = WorstOf(name, reference.samples, actual.samples, exact,
                            reference.digest.empty() ? "element" : "sample");
  for (size_t i = 0; i < reference.digest.size(); ++i) {
    Deviation one = Between(reference.digest[i], actual.digest[i],
                            exact ? 0 : std::abs(reference.digest.front()));
    one.what = fmt::format("{} of output {}", i == 0 ? "the norm" : "a projection", name);
    if (one.relative > worst.relative) worst = one;
  }
  return worst;
}

std::vector<double> ElementsOf(const HostTensor& tensor) {
  std::vector<double> elements(tensor.type.elements());
  for (int64_t i = 0; i < std::ssize(elements); ++i) elements[i] = tensor.At(i);
  return elements;
}

}  // namespace

double Rounded(double number, int digits) {
  return ParseReal(fmt::format("{:.{}g}", number, digits)).value_or(number);
}

OutputSummary Summarize(const std::string& name, const HostTensor& output) {
  const int64_t count = output.type.elements();
  for (int64_t i = 0; i < count; ++i) {
    if (std::isfinite(output.At(i))) continue;
    Fail(ErrorType::kPreconditionNotMet, "element {} of output {} is {}, which is not finite", i,
         name, output.At(i));
  }
  const auto kept = [&](double number) {
    return output.type.dtype == DType::kFloat32 ? Rounded(number, kFloatDigits) : number;
  };
  OutputSummary summary{ToString(output.type)};
  // From the first to the last, since a step that divides the size would stay in one column.
  const int64_t samples = std::min(count, kMostSamples);
  for (int64_t i = 0; i < samples; ++i)
    summary.samples.push_back(kept(output.At(i * (count - 1) / std::max<int64_t>(samples - 1, 1))));
  if (samples == count) return summary;
  const GradientDigest digest = DigestOf(output);
  summary.digest.push_back(kept(digest.norm));
  for (const double projection : digest.projections) summary.digest.push_back(kept(projection));
  return summary;
}

Strings ShapeDifferences(const Answers& recorded, const Answers& now) {
  Strings differences;
  if (recorded.losses.size() != now.losses.size()) {
    differences.push_back(fmt::format("it gave {} losses and now gives {}", recorded.losses.size(),
                                      now.losses.size()));
  }
  for (const auto& [name, was] : recorded.outputs) {
    const auto is = now.outputs.find(name);
    if (is == now.outputs.end()) {
      differences.push_back(fmt::format("output {} is gone", name));
    } else if (was.type != is->second.type) {
      differences.push_back(
          fmt::format("output {} was {} and is now {}", name, was.type, is->second.type));
    } else if (was.samples.size() != is->second.samples.size() ||
               was.digest.size() != is->second.digest.size()) {
      differences.push_back(fmt::format("the record of output {} is damaged", name));
    }
  }
  for (const auto& [name, is] : now.outputs) {
    if (!recorded.outputs.contains(name))
      differences.push_back(fmt::format("output {} is new", name));
  }
  return differences;
}

std::vector<Deviation> Deviations(const Answers& reference, const Answers& actual) {
  std::vector<Deviation> all;
  for (size_t step = 0; step < reference.losses.size(); ++step) {
    const double loss = reference.losses[step];
    all.push_back(Between(loss, actual.losses.at(step), std::abs(loss)));
    all.back().what = fmt::format("the loss of step {}", step);
  }
  for (const auto& [name, output] : reference.outputs)
    all.push_back(OfOutput(name, output, actual.outputs.at(name)));
  return all;
}

Deviation WorstElement(const std::string& name, const HostTensor& reference,
                       const HostTensor& actual) {
  return WorstOf(name, ElementsOf(reference), ElementsOf(actual), !IsFloat(actual.type.dtype),
                 "element");
}

}  // namespace shakedown
