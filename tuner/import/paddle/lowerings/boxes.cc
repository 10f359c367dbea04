#include "tuner/import/paddle/lowerings/boxes.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace shakedown {
namespace {

// `counts` as int32, known to be at most `most` each.
Expr BoundedCounts(PaddleCall& c, const Expr& counts, int64_t most) {
  Expr result = Cast(counts, DType::kInt32);
  c.known().SetRange(result.id(), {Reals(result.elements(), 0),
                                   Reals(result.elements(), static_cast<double>(most))});
  return result;
}

}  // namespace

BoxSides::BoxSides(const Expr& boxes) : low(Slice(boxes, -1, 0, 2)), high(Slice(boxes, -1, 2, 4)) {
  Require(boxes.size(-1) == 4, "a box has 4 coordinates, not {}", boxes.size(-1));
}

Expr DecodedBoxes(const Expr& priors, const Expr& deltas, double offset, double most_stretch) {
  const BoxSides prior(priors);
  const BoxSides delta(deltas);
  const Expr centre = delta.low * prior.Size(offset) + prior.Centre(offset);
  const Expr half = Exp(AtMost(delta.high, most_stretch)) * prior.Size(offset) * 0.5;
  return Cat({centre - half, centre + half - offset}, -1);
}

Expr ClippedBoxes(const Expr& boxes, const Expr& limits) {
  return AtLeast(AtMost(boxes, Cat({limits, limits}, -1)), 0);
}

BestScores::BestScores(const Expr& all, const Expr& are_valid, int64_t count) {
  const Exprs best = all.builder().EmitAll(
      "top_k_v2", {{"X", Where(are_valid, all, -FLT_MAX).id()}},
      {{"k", count < 0 ? all.size(-1) : std::clamp<int64_t>(count, 1, all.size(-1))}});
  scores = best[0];
  places = best[1];
  valid = scores > (count == 0 ? INFINITY : -FLT_MAX);
}

Expr ImagesOfRegions(PaddleCall& c, const Expr& regions, const Expr& counts) {
  const Expr ends = counts ? Cumsum(Cast(Reshape(counts, {-1}), DType::kInt64), 0)
                           : Reshape(c.bounds().Length(regions, 0), {1});
  const Expr images =
      Sum(Cast(Unsqueeze(c.builder().Arange(regions.size(0)), 1) >= ends, DType::kInt64), {1});
  return Where(images < static_cast<double>(ends.elements()), images, -1);
}

Expr RegionsPerImage(PaddleCall& c, const Expr& images, const Expr& valid, int64_t count) {
  const Expr belongs = Equal(Unsqueeze(c.builder().Arange(count), 1), images) & valid;
  return BoundedCounts(c, Sum(Cast(belongs, DType::kInt64), {1}), images.elements());
}

JoinedImages::JoinedImages(PaddleCall& c, const Expr& valid)
    : c_(c), valid_(valid), rows_(Reshape(valid, {-1}), valid.elements()) {}

Expr JoinedImages::Rows(const Expr& x) const {
  return c_.bounds().WithRows(IndexSelect(Regroup(x, 0, 1, {-1}), 0, rows_.places), rows_.count);
}

Expr JoinedImages::Counts() const {
  return BoundedCounts(c_, Sum(Cast(valid_, DType::kInt64), {1}), valid_.size(1));
}

}  // namespace shakedown
