#pragma once

#include "ops/conv/window.h"

namespace shakedown {

// The sizes of a pooling op or of its gradient.
struct PoolShape {
  // What one output covers along the height or the width.
  struct Span {
    int64_t begin = 0;
    int64_t end = 0;
    // What an average divides by, which may count padding.
    int64_t divisor = 1;
  };

  Images input;
  Images output;
  bool takes_max = false;
  bool adaptive = false;
  bool counts_padding = false;
  std::array<Slide, 2> slides;

  static PoolShape Of(const OpView& op);
  Span SpanAt(int dim, int64_t index) const;
};

}  // namespace shakedown
