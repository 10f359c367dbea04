#include "tuner/profile/value_comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>
#include <span>
#include <tuple>

namespace shakedown {
namespace {

using Sketch = std::vector<double>;
using Moment = ValueDigest::Moment;

// A gradient that is zero in theory, such as a key bias's, is all rounding, and Adam turns that
// into a full step. So a gradient is measured against its own norm plus this share of the norm of
// all gradients, and an updated weight likewise. Times the default tolerance, a gradient's share is
// about one rounding.
constexpr double kGradientFloor = 1e-3;
constexpr double kHalfPrecisionGradientFloor = 0.1;
constexpr double kWeightFloor = 0.1;

double NormOf(const Sketch& sketch) {
  return std::sqrt(std::inner_product(sketch.begin(), sketch.end(), sketch.begin(), 0.0));
}

double RelativeDifference(const Sketch& one, Sketch other, double floor = 0) {
  const double scale = std::max(NormOf(one), NormOf(other)) + floor;
  std::ranges::transform(one, other, other.begin(), std::minus());
  return scale == 0 ? 0 : NormOf(other) / scale;
}

// A value of one rank, or a global tensor.
struct SketchedValue {
  const ValueDigest* digest = nullptr;
  // The sums over its parts, of each part's first replica and of its last.
  std::array<Sketch, 2> sketches;
  bool combines = true;
};

// The rank, or -1; whether it is an updated parameter; and the name.
using ValueKey = std::tuple<int, bool, std::string>;
using SketchedValues = std::map<ValueKey, SketchedValue>;

SketchedValues SketchesOf(const DigestedRun& run, bool by_rank) {
  std::map<ValueKey, std::map<Ints, std::vector<const ValueDigest*>>> replicas;
  for (const RankProfile& rank : run.ranks) {
    for (const ValueDigest& digest : rank.values) {
      replicas[{by_rank ? rank.rank : -1, digest.moment == Moment::kUpdated, digest.name}]
              [digest.part]
                  .push_back(&digest);
    }
  }
  SketchedValues values;
  for (const auto& [key, parts] : replicas) {
    SketchedValue& value = values[key];
    value.digest = parts.begin()->second.front();
    for (const auto& [part, copies] : parts) {
      value.combines &= by_rank || copies.front()->combines;
      for (int i = 0; const ValueDigest* const copy : {copies.front(), copies.back()}) {
        Sketch& sum = value.sketches.at(i++);
        sum.resize(copy->sketch.size());
        std::ranges::transform(sum, copy->sketch, sum.begin(), std::plus());
      }
    }
  }
  return values;
}

bool AreShardedAlike(const TrialContext& one, const TrialContext& other) {
  return one.world_size == other.world_size && one.groups == other.groups &&
         one.shardings == other.shardings && one.schedule == other.schedule;
}

bool HasHalfPrecision(const DigestedRun& run) {
  return std::ranges::any_of(run.ranks, [](const RankProfile& rank) {
    return std::ranges::any_of(rank.values, &ValueDigest::in_half_precision);
  });
}

// Backward passes through the stages from the last to the first.
auto PlaceInStep(const ValueComparison::Difference& one) {
  const ValueDigest& value = one.value;
  return std::tuple(value.moment, value.moment == Moment::kBackward ? -value.stage : value.stage,
                    value.order);
}

class ValueMatcher {
 public:
  ValueMatcher(const DigestedRun& one, const DigestedRun& other, double gradient_floor,
               ValueComparison& result)
      : by_rank_(AreShardedAlike(one.context, other.context)),
        ones_(SketchesOf(one, by_rank_)),
        others_(SketchesOf(other, by_rank_)),
        gradient_floor_(gradient_floor),
        result_(result) {
    for (const auto& [key, value] : ones_) {
      const double norm = NormOf(value.sketches[0]);
      if (value.digest->parameter.empty() || !std::isfinite(norm)) continue;
      Norms& norms = norms_[std::get<int>(key)];
      if (value.digest->kind == ValueDigest::Kind::kVariable && !std::get<bool>(key)) {
        norms.weights = std::hypot(norms.weights, norm);
        parameters_.insert(value.digest->name);
      }
      if (value.digest->kind == ValueDigest::Kind::kGradient)
        norms.gradients = std::hypot(norms.gradients, norm);
    }
  }

  // One for each value that can be compared. The updated parameters come last among a rank's keys,
  // and so after their gradients.
  std::vector<ValueComparison::Difference> Differences() {
    std::vector<ValueComparison::Difference> differences;
    for (const auto& [key, one] : ones_) {
      const auto other = others_.find(key);
      if (other == others_.end() || !AreSameValue(one, other->second)) continue;
      const int rank = std::get<int>(key);
      ValueComparison::Difference found{*one.digest};
      if (rank >= 0) found.rank = rank;
      const bool is_finite = IsFinite(one);
      if (!is_finite && !IsFinite(other->second)) {
        ++result_.not_finite;
        continue;
      }
      ++result_.compared;
      if (is_finite && IsFinite(other->second)) {
        found.relative = Measure(one, other->second, rank);
      } else {
        found.relative = HUGE_VAL;
        found.not_finite_in = is_finite ? 1 : 0;
      }
      differences.push_back(std::move(found));
    }
    return differences;
  }

 private:
  struct Norms {
    double weights = 0;
    double gradients = 0;
  };

  static bool IsFinite(const SketchedValue& value) {
    return std::isfinite(NormOf(value.sketches[0]) + NormOf(value.sketches[1]));
  }

  static double Distance(const SketchedValue& one, const SketchedValue& other, double floor) {
    return std::max(RelativeDifference(one.sketches[0], other.sketches[0], floor),
                    RelativeDifference(one.sketches[1], other.sketches[1], floor));
  }

  // A value that a parallel pass added has no sharding spec. That shows when its replicas differ.
  bool AreSameValue(const SketchedValue& one, const SketchedValue& other) const {
    const auto is_known = [&](const SketchedValue& value) {
      return value.combines &&
             (value.digest->kind != ValueDigest::Kind::kIntermediate ||
              !(RelativeDifference(value.sketches[0], value.sketches[1]) > result_.tolerance));
    };
    return one.digest->shape == other.digest->shape &&
           one.digest->loss_scale == other.digest->loss_scale && is_known(one) && is_known(other);
  }

  double Measure(const SketchedValue& one, const SketchedValue& other, int rank) {
    const ValueDigest& digest = *one.digest;
    if (digest.moment == Moment::kUpdated) {
      return rounded_gradients_.contains({rank, digest.name})
                 ? 0
                 : Distance(one, other, kWeightFloor * norms_[rank].weights);
    }
    const double plain = Distance(one, other, 0);
    if (digest.moment != Moment::kBackward || !parameters_.contains(digest.parameter)) return plain;
    if (plain > result_.tolerance) rounded_gradients_.insert({rank, digest.parameter});
    return Distance(one, other, gradient_floor_ * norms_[rank].gradients);
  }

  bool by_rank_;
  SketchedValues ones_;
  SketchedValues others_;
  double gradient_floor_;
  ValueComparison& result_;
  std::map<int, Norms> norms_;
  std::set<std::string> parameters_;
  // The parameters whose gradients differ, so that their updates say nothing more.
  std::set<std::pair<int, std::string>> rounded_gradients_;
};

}  // namespace

bool LossesAgree(double one, double other, double tolerance) {
  return std::abs(one - other) <=
         tolerance * std::max(1.0, std::min(std::abs(one), std::abs(other)));
}

ValueComparison CompareValues(const DigestedRun& one, const DigestedRun& other,
                              std::optional<double> tolerance) {
  const bool half = HasHalfPrecision(one) || HasHalfPrecision(other);
  ValueComparison result{.tolerance = tolerance.value_or(half ? 5e-2 : 1e-4)};
  std::vector<ValueComparison::Difference> differences =
      ValueMatcher(one, other, half ? kHalfPrecisionGradientFloor : kGradientFloor, result)
          .Differences();
  std::ranges::stable_sort(differences, {}, PlaceInStep);
  const auto exceeds = [&](const ValueComparison::Difference& found) {
    return found.relative > result.tolerance;
  };
  // Two programs may give one name to different intermediates. So these count only if the
  // difference reaches a value whose meaning is sure.
  const bool is_real =
      (one.loss && other.loss && !LossesAgree(*one.loss, *other.loss, result.tolerance)) ||
      std::ranges::any_of(differences, [&](const ValueComparison::Difference& found) {
        return exceeds(found) && found.value.kind != ValueDigest::Kind::kIntermediate;
      });
  const auto first = std::ranges::find_if(differences, exceeds);
  if (!is_real || first == differences.end()) return result;
  result.first = *first;
  for (const ValueComparison::Difference& earlier : std::span(differences.begin(), first))
    result.largest_earlier = std::max(result.largest_earlier, earlier.relative);
  return result;
}

}  // namespace shakedown
