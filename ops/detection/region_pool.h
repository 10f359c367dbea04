// Describes a region_pool op, which pools each box of `Boxes` [regions, 4] to a fixed size from the
// image of `X` that `Images` [regions] names. A region of no image, such as -1, gives zeros.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

struct RegionPooling {
  // RoIAlign, RoIPool, and R-FCN's position-sensitive average.
  enum class Mode { kAlign, kMax, kPositionSensitive };

  Mode mode = Mode::kAlign;
  int64_t images = 0;
  int64_t in_channels = 0;
  int64_t in_height = 0;
  int64_t in_width = 0;
  int64_t regions = 0;
  int64_t channels = 0;
  int64_t height = 0;
  int64_t width = 0;
  float scale = 1;
  // The samples along each side of a bin. If it is not positive, there is one for each pixel.
  int64_t samples = 0;
  bool aligned = false;

  static RegionPooling Of(const OpView& op);
};

}  // namespace shakedown
