#include "tuner/search/equality.h"

#include <algorithm>
#include <cmath>

namespace shakedown {
namespace {

// Later losses drift apart even in runs that are both right.
constexpr size_t kComparedLosses = 4;
constexpr double kDriftFactor = 10;

// A projection's direction has a variance of a third.
double Distance(const GradientDigest& a, const GradientDigest& b) {
  if (a.projections.size() != b.projections.size()) return NAN;
  double squares = 0;
  for (size_t i = 0; i < a.projections.size(); ++i)
    squares += std::pow(a.projections[i] - b.projections[i], 2);
  const double projected = std::sqrt(3 * squares / static_cast<double>(a.projections.size()));
  return std::isnan(projected) ? projected : std::max(std::abs(a.norm - b.norm), projected);
}

struct Gap {
  std::string parameter;
  double relative = 0;
};

Gap WidestGap(const Digest& run, const Digest& reference) {
  double all = 0;
  for (const auto& [name, digest] : reference) all = std::hypot(all, digest.norm);
  Gap widest;
  for (const auto& [name, digest] : reference) {
    const double distance = run.contains(name) ? Distance(run.at(name), digest) : NAN;
    const double relative = distance == 0 ? 0 : distance / (digest.norm + 1e-4 * all);
    if (std::isnan(relative)) return {name, INFINITY};
    if (relative > widest.relative) widest = {name, relative};
  }
  return widest;
}

}  // namespace

std::string WhyUnequal(const TrialResult& run, const TrialResult& reference, bool narrow,
                       const TrialResult* nudged) {
  if (reference.digest.empty() || run.losses.empty())
    return "it has no gradients or losses to compare";
  const double drift = nudged == nullptr ? 0 : WidestGap(nudged->digest, reference.digest).relative;
  const double tolerance =
      std::max(narrow ? 5e-2 : 1e-4, std::isfinite(drift) ? kDriftFactor * drift : 0);
  if (const Gap gap = WidestGap(run.digest, reference.digest); gap.relative > tolerance) {
    return fmt::format("its gradient of {} is off by {:.2g} of its size, where {:.2g} is allowed",
                       gap.parameter, gap.relative, tolerance);
  }
  for (size_t step = 0;
       step < std::min({kComparedLosses, run.losses.size(), reference.losses.size()}); ++step) {
    const double right = reference.losses[step];
    const double moved = nudged != nullptr && step < nudged->losses.size()
                             ? std::abs(nudged->losses[step] - right)
                             : 0;
    if (std::abs(run.losses[step] - right) <=
        std::max((narrow ? 5e-2 : 2e-4) * std::abs(right), kDriftFactor * moved))
      continue;
    return fmt::format("its loss in step {} is {:.6g}, and the reference's {:.6g}", step,
                       run.losses[step], right);
  }
  return "";
}

}  // namespace shakedown
