#pragma once

#include <array>

#include "graph/op_view.h"

namespace shakedown {

// What pad, pad2d or pad3d adds around each dimension of X.
struct Padding {
  enum class Mode { kConstant, kReflect, kEdge, kCircular };

  Mode mode = Mode::kConstant;
  double value = 0;
  std::array<int64_t, kMaxRank> before{};
  std::array<int64_t, kMaxRank> after{};

  static Padding Of(const AttributeView& op, int rank);
  bool is_zeros() const { return mode == Mode::kConstant && value == 0; }

  // Where a place of the padded dimension comes from in X's, which has `size`; -1 for the constant.
  constexpr int64_t Source(int dim, int64_t place, int64_t size) const {
    const int64_t at = place - before[dim];
    if (at >= 0 && at < size) return at;
    if (mode == Mode::kReflect) return at < 0 ? -at : 2 * (size - 1) - at;
    if (mode == Mode::kEdge) return at < 0 ? 0 : size - 1;
    return mode == Mode::kCircular ? (at % size + size) % size : -1;
  }
};

}  // namespace shakedown
