// Provides the reference kernel of pad, pad2d and pad3d, for every kind of padding except zeros,
// which need only a strided copy.

#pragma once

#include <algorithm>
#include <array>

#include "ops/common/reference_kernel.h"
#include "ops/shape/pad.h"

namespace shakedown {

template <typename Target, typename Number>
struct PadAnyWay {
  explicit PadAnyWay(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        rank(op.Rank("X")),
        padding(Padding::Of(op, rank)),
        items(op.Size("Out")) {
    std::ranges::copy(op.Dims("X"), sizes.begin());
  }

  DEVICE_FUNCTION void operator()(int64_t i) const {
    int64_t source = 0;
    int64_t stride = 1;
    int64_t rest = i;
    for (int dim = rank - 1; dim >= 0; stride *= sizes[dim--]) {
      const int64_t padded = padding.before[dim] + sizes[dim] + padding.after[dim];
      const int64_t place = padding.Source(dim, rest % padded, sizes[dim]);
      if (place < 0) return out.Set(i, padding.value);
      source += place * stride;
      rest /= padded;
    }
    out.Set(i, x[source]);
  }

  TensorAs<Target, Number> x, out;
  int rank;
  Padding padding;
  std::array<int64_t, kMaxRank> sizes{};
  int64_t items;
};

template <typename Target>
void AddShapeReferenceKernels(KernelRegistry& kernels) {
  for (const char* name : {"pad", "pad2d", "pad3d"}) {
    kernels.Add(name, NumberReferenceKernel<Target, PadAnyWay>("X", [](const OpView& op) {
                  return !Padding::Of(op, op.Rank("X")).is_zeros();
                }));
  }
}

}  // namespace shakedown
