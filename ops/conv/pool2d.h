#pragma once

#include <algorithm>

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
  constexpr Span SpanAt(int dim, int64_t index) const {
    const int64_t size = input.size[dim];
    if (adaptive) {
      const int64_t begin = index * size / output.size[dim];
      const int64_t end = CeilDiv((index + 1) * size, output.size[dim]);
      return {begin, end, end - begin};
    }
    const Slide& slide = slides[dim];
    const int64_t start = index * slide.stride - slide.pad_before;
    // Paddle counts as much padding after the image as there is before it.
    const int64_t stop = std::min(start + slide.window, size + slide.pad_before);
    const int64_t begin = std::max<int64_t>(start, 0);
    const int64_t end = std::min(stop, size);
    return {begin, end, counts_padding ? stop - start : end - begin};
  }
};

}  // namespace shakedown
