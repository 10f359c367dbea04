#pragma once

#include <algorithm>
#include <array>

#include "ops/conv/window.h"

namespace shakedown {

// The sizes of an interpolation or of its gradient.
struct ResizeShape {
  // What one output blends along the height or the width: `share` of `high`, the rest of `low`.
  struct Taps {
    int64_t low = 0;
    int64_t high = 0;
    float share = 0;
  };

  Images input;
  Images output;
  bool nearest = false;
  bool aligns_corners = false;
  // Pixels are taken to lie at their centres.
  bool centres = false;
  // Input pixels for each output pixel. It is a float, since that decides where Paddle rounds.
  std::array<float, 2> ratio{};

  static ResizeShape Of(const OpView& op);

  // Neither tap falls as `index` grows.
  constexpr Taps TapsAt(int dim, int64_t index) const {
    const int64_t last = input.size[dim] - 1;
    const auto at = static_cast<float>(index);
    const float place = centres ? std::max(ratio[dim] * (at + 0.5F) - 0.5F, 0.0F) : ratio[dim] * at;
    const double rounded = place + (nearest && aligns_corners ? 0.5 : 0.0);
    const int64_t low = rounded < static_cast<double>(last) ? static_cast<int64_t>(rounded) : last;
    if (nearest || low == last) return {low, low};
    return {low, low + 1, place - static_cast<float>(low)};
  }
};

}  // namespace shakedown
