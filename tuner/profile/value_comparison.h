// Finds the first value of a step at which two runs differ, from their ranks' digests. Values are
// matched by name and shape. Runs that are sharded alike are compared rank by rank, and others as
// global tensors.

#pragma once

#include <optional>

#include "tuner/format/context.h"
#include "tuner/trial/rank_profile.h"

namespace shakedown {

struct DigestedRun {
  // Of rank 0.
  const TrialContext& context;
  std::vector<RankProfile> ranks;
  // Of the digested step.
  std::optional<double> loss;
};

struct ValueComparison {
  struct Difference {
    ValueDigest value;
    // Empty where global tensors were compared.
    std::optional<int> rank;
    // |a - b| / max(|a|, |b|), as the sketches estimate it. Infinite if only one is finite.
    double relative = 0;
    // The trial, 0 or 1, in which it is not finite.
    std::optional<int> not_finite_in;
  };

  int64_t step = 0;
  double tolerance = 0;
  int64_t compared = 0;
  // These are finite in neither run, as a mask may be, so they are not among those compared.
  int64_t not_finite = 0;
  std::optional<Difference> first;
  // Of the values before that one. A fault stands out from it, and amplified rounding does not.
  double largest_earlier = 0;
  // The first step whose losses differ.
  std::optional<int64_t> loss_step;
};

// Without a tolerance it takes 1e-4, or 5e-2 if either run computes in 16 bits.
ValueComparison CompareValues(const DigestedRun& one, const DigestedRun& other,
                              std::optional<double> tolerance);

// A loss that is not finite agrees with none.
bool LossesAgree(double one, double other, double tolerance);

}  // namespace shakedown
