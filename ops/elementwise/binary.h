#pragma once

#include "ops/common/broadcast.h"
#include "runtime/region.h"

namespace shakedown {

// The loop of a binary op. Its operands are Out, X and Y.
inline StridedShape BinaryShape(const OpView& op) {
  const auto strides = [&](std::string_view slot) {
    return StridesOf(PadShape(op.Dims(slot), op.Rank("Out"), op.Int("axis")));
  };
  return {op.Dims("Out"), {strides("Out"), strides("X"), strides("Y")}};
}

}  // namespace shakedown
