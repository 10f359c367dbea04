#pragma once

#include "graph/builder.h"
#include "tuner/format/model_spec.h"

namespace shakedown {

// Rotary positions on the first `width` elements of each head. Element i pairs with element
// i + width / 2. The length is fixed, so the scalings that depend on it are tables too.
class Rope {
 public:
  Rope(Builder& main, int64_t length, int64_t width, double base, const RopeScaling& scaling);

  // x is [batch, length, heads, head width].
  ValueId Apply(ValueId x) const;

 private:
  Builder& main_;
  int64_t width_;
  ValueId cosines_ = kNoValue;
  ValueId sines_ = kNoValue;
};

}  // namespace shakedown
