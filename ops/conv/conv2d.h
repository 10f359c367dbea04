#pragma once

#include "ops/conv/window.h"

namespace shakedown {

// The sizes of a convolution or of its gradient. The filter is [out, in / groups, height, width].
struct ConvShape {
  Images input;
  Images output;
  int64_t groups = 1;
  std::array<Slide, 2> slides;

  static ConvShape Of(const OpView& op);
};

}  // namespace shakedown
