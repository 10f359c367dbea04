#include "tuner/search/equality.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>
#include <span>

#include "runtime/digest.h"

namespace shakedown {
namespace {

// Both distances are estimated from 16 numbers. Where they are equal in truth, the chance that one
// comes out this many times the other is below one in a million.
constexpr double kNoiseFactor = 6;
// No tensor may be further off than this share of its norm. A gradient that lacks one rank's
// partial value is usually off by more.
constexpr double kCap = 0.5;
// With more noise than this, rounding alone could reach the cap, so only norms are compared.
constexpr double kMostNoise = kCap / 3;
constexpr double kNormFactor = 4;
// The norm of fewer random numbers than this says little.
constexpr int64_t kLeastElementsForNorm = 16;
// The median over many tensors is known far better than any one.
constexpr double kMedianNoiseFactor = 3;
// Adam's first step is the gradient's sign, which rounding flips where the gradient is near zero.
// So few flips may not have shown in the perturbed run.
constexpr double kUnseenSignFlips = 4;
// Later losses drift apart even in runs that are both right.
constexpr int64_t kLossesAfterUpdate = 3;

// The tolerances where the reference shows no rounding.
struct Floors {
  double gradient;
  double update;
  double loss;
  // The share of the norm of all gradients that is added to each, for those that are zero in
  // theory.
  double of_all;
  // The few elements of a small gradient may all cancel by chance, as a classifier's bias does on
  // balanced labels, and leave only the rounding of their terms. It may be off by this share of the
  // norm of all gradients.
  double of_all_if_small;
};

Floors FloorsAt(DType precision) {
  if (precision == DType::kBFloat16) return {1e-2, 2e-2, 2e-2, 1e-3, 1e-2};
  return precision == DType::kFloat16 ? Floors{2e-3, 1e-2, 5e-3, 1e-3, 2e-3}
                                      : Floors{1e-4, 1e-2, 2e-4, 1e-4, 2e-7};
}

// The norm of the difference between two tensors, from their sketches. An element of a random
// vector has a variance of a third.
double Distance(std::span<const double> a, std::span<const double> b) {
  if (a.size() != b.size() || a.empty()) return NAN;
  double squares = 0;
  for (size_t i = 0; i < a.size(); ++i) squares += std::pow(a[i] - b[i], 2);
  return std::sqrt(3 * squares / kDigestProjections);
}

double Median(std::vector<double> numbers) {
  if (numbers.empty()) return 0;
  std::ranges::sort(numbers);
  return (numbers[numbers.size() / 2] + numbers[(numbers.size() - 1) / 2]) / 2;
}

// One tensor in the three runs. All numbers but `size` are shares of that.
struct Tensor {
  std::string name;
  int64_t elements = 0;
  double size = 0;
  double reference_norm = 0;
  double run_norm = 0;
  double perturbed_norm = 0;
  // From the reference: the run's distance, and the perturbed run's.
  double distance = 0;
  double noise = 0;
  // What is allowed beside the tolerance.
  double slack = 0;
};

class Comparison {
 public:
  Comparison(const TrialResult& run, const Yardstick& yardstick)
      : run_(run),
        reference_(yardstick.reference),
        perturbed_(yardstick.perturbed == nullptr ? yardstick.reference : *yardstick.perturbed),
        elements_(yardstick.elements),
        floors_(FloorsAt(yardstick.precision)) {}

  Agreement Run() && {
    if (reference_.digest.empty() || run_.losses.empty())
      return {"it has no gradients or losses to compare"};
    for (const auto compare : {&Comparison::Gradients, &Comparison::Update, &Comparison::Losses}) {
      if (std::string why = (this->*compare)(); !why.empty()) return {std::move(why)};
    }
    const auto is_zero = [](const auto& entry) { return entry.second.norm == 0; };
    return {"", compared_by_norm_, std::ranges::all_of(reference_.digest, is_zero)};
  }

 private:
  static const GradientDigest& Entry(const Digest& digest, const std::string& name) {
    static const GradientDigest absent{.norm = NAN};
    const auto found = digest.find(name);
    return found == digest.end() ? absent : found->second;
  }

  int64_t ElementsOf(const std::string& parameter) const {
    const auto found = elements_.find(parameter);
    return found == elements_.end() ? INT64_MAX : found->second;
  }

  static Tensor Relative(Tensor tensor) {
    // A perturbed run that went wrong must not widen the tolerance.
    if (!std::isfinite(tensor.noise) || !std::isfinite(tensor.perturbed_norm)) {
      tensor.noise = 0;
      tensor.perturbed_norm = tensor.reference_norm;
    }
    for (double* number : {&tensor.reference_norm, &tensor.run_norm, &tensor.perturbed_norm,
                           &tensor.distance, &tensor.noise})
      *number = *number == 0 ? 0 : *number / tensor.size;
    return tensor;
  }

  static double MedianOf(const std::vector<Tensor>& tensors, double Tensor::*member) {
    std::vector<double> numbers;
    numbers.reserve(tensors.size());
    for (const Tensor& tensor : tensors) numbers.push_back(tensor.*member);
    return Median(std::move(numbers));
  }

  // One perturbed run may happen to show too little noise, so the median over all tensors counts
  // too. But a tensor that is itself quiet always has its direction compared.
  static double NoiseOf(const Tensor& tensor, double typical) {
    const double noise = std::max(tensor.noise, typical);
    const bool quiet = tensor.noise <= kMostNoise && tensor.elements >= kLeastElementsForNorm;
    return quiet ? std::min(noise, kMostNoise) : noise;
  }

  static std::string WhyNot(const Tensor& tensor, const char* what, double floor, double noise) {
    if (!std::isfinite(tensor.distance) && tensor.size > 0)
      return fmt::format("its {} of {} is missing or not finite", what, tensor.name);
    if (noise <= kMostNoise || !std::isfinite(tensor.distance)) {
      const double allowed = std::clamp(kNoiseFactor * noise, floor, kCap) + tensor.slack;
      if (tensor.distance <= allowed) return "";
      return fmt::format("its {} of {} is off by {:.2g} of its size, where {:.2g} is allowed", what,
                         tensor.name, tensor.distance, allowed);
    }
    const auto [least, most] = std::minmax(tensor.reference_norm, tensor.perturbed_norm);
    const double spare = 1 - tensor.reference_norm + tensor.slack / kNormFactor;
    if (tensor.elements < kLeastElementsForNorm ||
        (tensor.run_norm <= kNormFactor * (most + spare) &&
         tensor.run_norm >= least / kNormFactor - spare))
      return "";
    return fmt::format("its {} of {} has {:.2g} times the reference's norm", what, tensor.name,
                       tensor.run_norm / tensor.reference_norm);
  }

  // Each tensor by itself, and then their medians, which show a fault that all of them share.
  static std::string WhyNotAll(const std::vector<Tensor>& tensors, const char* what, double floor) {
    const double typical = MedianOf(tensors, &Tensor::noise);
    std::vector<double> growths;
    for (const Tensor& tensor : tensors) {
      std::string why = WhyNot(tensor, what, floor, NoiseOf(tensor, typical));
      if (!why.empty()) return why;
      growths.push_back(tensor.run_norm - tensor.reference_norm);
    }
    const double slack = MedianOf(tensors, &Tensor::slack);
    const double growth = Median(std::move(growths));
    constexpr size_t kMany = 8;
    if (tensors.size() < kMany) return "";
    if (std::abs(growth) > std::clamp(typical, floor, kCap) + slack)
      return fmt::format("its {}s have about {:.3g} times the reference's norms", what, 1 + growth);
    const double distance = MedianOf(tensors, &Tensor::distance);
    const double allowed = std::max(kMedianNoiseFactor * typical, floor) + slack;
    if (distance <= allowed) return "";
    return fmt::format("its {}s are off by about {:.2g} of their size, where {:.2g} is allowed",
                       what, distance, allowed);
  }

  std::string Gradients() {
    double all = 0;
    for (const auto& [name, right] : reference_.digest) all = std::hypot(all, right.norm);
    if (!std::isfinite(all)) return "the reference's gradients are not finite";
    std::vector<Tensor> tensors;
    for (const auto& [name, right] : reference_.digest) {
      const auto distance_of = [&right = right](const GradientDigest& other) {
        const double projected = Distance(other.sketch, right.sketch);
        const double by_norm = std::abs(other.norm - right.norm);
        return std::isnan(by_norm) ? by_norm : std::max(projected, by_norm);
      };
      const GradientDigest& own = Entry(run_.digest, name);
      const GradientDigest& perturbed = Entry(perturbed_.digest, name);
      tensors.push_back(
          Relative({name, ElementsOf(name), right.norm + floors_.of_all * all, right.norm, own.norm,
                    perturbed.norm, distance_of(own), distance_of(perturbed)}));
      if (Tensor& tensor = tensors.back(); tensor.elements < kLeastElementsForNorm && all > 0) {
        tensor.slack = floors_.of_all_if_small * all / tensor.size;
        cancellation_[name] = floors_.of_all_if_small * all / right.norm;
      }
    }
    gradient_noise_ = MedianOf(tensors, &Tensor::noise);
    for (const Tensor& tensor : tensors) {
      const bool mere_rounding = tensor.reference_norm < 0.1 ||
                                 tensor.noise > std::max(kCap * tensor.reference_norm,
                                                         kMedianNoiseFactor * gradient_noise_);
      if (mere_rounding) {
        without_gradient_.insert(tensor.name);
      } else if (NoiseOf(tensor, gradient_noise_) > kMostNoise) {
        ++compared_by_norm_;
      }
    }
    return WhyNotAll(tensors, "gradient", floors_.gradient);
  }

  // An optimizer's variable is named after its parameter.
  std::string ParameterOf(std::string variable) const {
    while (!variable.empty() && !reference_.digest.contains(variable)) variable.pop_back();
    return variable;
  }

  std::string Update() {
    std::vector<Tensor> weights;
    std::vector<Tensor> state;
    for (const auto& [name, right] : reference_.update.variables) {
      const std::string parameter = ParameterOf(name);
      const GradientDigest& own = Entry(run_.update.variables, name);
      const GradientDigest& perturbed = Entry(perturbed_.update.variables, name);
      const std::vector<double> zeros(right.sketch.size());
      const double norm = Distance(right.sketch, zeros);
      // The variable is rounded to fp32 after the change.
      const double rounding = std::numeric_limits<float>::epsilon() * right.norm / floors_.update;
      Tensor tensor =
          Relative({name, ElementsOf(parameter), norm + rounding, norm, Distance(own.sketch, zeros),
                    Distance(perturbed.sketch, zeros), Distance(own.sketch, right.sketch),
                    Distance(perturbed.sketch, right.sketch)});
      // Adam makes a full step of a gradient that is only rounding, such as a key bias's.
      if (without_gradient_.contains(parameter) && std::isfinite(own.norm)) continue;
      if (name == parameter) {
        tensor.slack = 2 * std::sqrt(kUnseenSignFlips / static_cast<double>(tensor.elements));
        weights.push_back(std::move(tensor));
      } else if (std::max(tensor.noise, 2 * gradient_noise_) <= kMostNoise ||
                 !std::isfinite(tensor.distance)) {
        // A second moment is the gradient's square.
        tensor.slack = std::pow(1 + cancellation_[parameter], 2) - 1;
        state.push_back(std::move(tensor));
      }
    }
    if (std::string why = WhyNotAll(weights, "update", floors_.update); !why.empty()) return why;
    // A second moment doubles the gradient's error.
    for (const Tensor& tensor : state) {
      std::string why =
          WhyNot(tensor, "update", floors_.update, std::max(tensor.noise, 2 * gradient_noise_));
      if (!why.empty()) return why;
    }
    return "";
  }

  std::string Losses() {
    const int64_t update = reference_.update.step;
    const bool skipped_later = run_.skipped_steps > update || reference_.skipped_steps > update;
    // Where rounding decides the gradients' direction, it decides every later loss too.
    const int64_t after = gradient_noise_ > kMostNoise ? 0 : skipped_later ? 1 : kLossesAfterUpdate;
    const int64_t end =
        std::min({update + after + 1, std::ssize(run_.losses), std::ssize(reference_.losses)});
    double moved = 0;
    double travelled = 0;
    for (int64_t step = 0; step < end; ++step) {
      const double right = reference_.losses[step];
      if (step < std::ssize(perturbed_.losses))
        moved = std::fmax(moved, std::abs(perturbed_.losses[step] - right));
      if (step > update) travelled += std::abs(right - reference_.losses[step - 1]);
      // One number shows its noise badly, so the gradients' counts too.
      const double allowed =
          floors_.loss * std::abs(right) + 2 * kNoiseFactor * moved +
          kNoiseFactor * gradient_noise_ * (step > update ? travelled : std::abs(right) / 100);
      if (std::abs(run_.losses[step] - right) <= allowed) continue;
      return fmt::format("its loss in step {} is {:.6g}, and the reference's {:.6g}", step,
                         run_.losses[step], right);
    }
    return "";
  }

  const TrialResult& run_;
  const TrialResult& reference_;
  const TrialResult& perturbed_;
  const std::map<std::string, int64_t>& elements_;
  Floors floors_;
  double gradient_noise_ = 0;
  std::set<std::string> without_gradient_;
  // By small parameter: how far cancellation may move its gradient, as a share of its norm.
  std::map<std::string, double> cancellation_;
  int compared_by_norm_ = 0;
};

}  // namespace

Agreement CompareTraining(const TrialResult& run, const Yardstick& yardstick) {
  return Comparison(run, yardstick).Run();
}

}  // namespace shakedown
