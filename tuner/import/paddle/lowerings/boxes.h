// Provides what the lowerings of detection ops share. A box is [left, top, right, bottom] along a
// tensor's last dimension.

#pragma once

#include "tuner/import/paddle/lowerings/paddle_call.h"

namespace shakedown {

// Each member is [..., 2], for the horizontal and the vertical.
struct BoxSides {
  explicit BoxSides(const Expr& boxes);

  // `offset` is 1 where the right and bottom pixels belong to the box.
  Expr Size(double offset) const { return high - low + offset; }
  Expr Centre(double offset) const { return low + Size(offset) * 0.5; }

  Expr low;
  Expr high;
};

// The boxes that `deltas` moves and stretches `priors` to. A stretch is at most exp(most_stretch).
Expr DecodedBoxes(const Expr& priors, const Expr& deltas, double offset, double most_stretch);
// `limits` is [..., 2], the largest horizontal and vertical coordinates.
Expr ClippedBoxes(const Expr& boxes, const Expr& limits);

// The best `count` entries along the last dimension of `scores`, among those that are `valid`.
struct BestScores {
  BestScores(const Expr& all, const Expr& are_valid, int64_t count);

  Expr scores;
  Expr places;
  Expr valid;
};

// For each row of `regions`, the image that it belongs to, or -1 for padding. `counts` has the
// number of regions in each image, and may be absent if there is only one.
Expr ImagesOfRegions(PaddleCall& c, const Expr& regions, const Expr& counts);
// How many of the `valid` rows belong to each of so many images, as Paddle's ops report it.
Expr RegionsPerImage(PaddleCall& c, const Expr& images, const Expr& valid, int64_t count);

// Lists the valid entries of [images, entries, ...] one image after another, as Paddle's ops do.
class JoinedImages {
 public:
  JoinedImages(PaddleCall& c, const Expr& valid);

  Expr Rows(const Expr& x) const;
  Expr Counts() const;

 private:
  PaddleCall& c_;
  Expr valid_;
  TruePlaces rows_;
};

}  // namespace shakedown
