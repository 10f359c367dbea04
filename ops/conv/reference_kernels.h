// Provides the reference kernels of nearest and bilinear interpolation and of their gradients.

#pragma once

#include <utility>

#include "ops/common/reference_kernel.h"
#include "ops/conv/resize.h"

namespace shakedown {

template <typename Target, typename Number>
struct Resize {
  explicit Resize(const Binding& op)
      : x(op, "X"), out(op, "Out"), shape(ResizeShape::Of(op)), items(op.Size("Out")) {}

  DEVICE_FUNCTION double Row(const Images::Position& at, int64_t row,
                             const ResizeShape::Taps& columns) const {
    const double low = x[shape.input.Offset(at[0], at[1], row, columns.low)];
    if (shape.nearest) return low;
    return (1 - columns.share) * low +
           columns.share * x[shape.input.Offset(at[0], at[1], row, columns.high)];
  }

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const Images::Position at = shape.output.PositionOf(i);
    const ResizeShape::Taps rows = shape.TapsAt(0, at[2]);
    const ResizeShape::Taps columns = shape.TapsAt(1, at[3]);
    const double low = Row(at, rows.low, columns);
    out.Set(
        i, shape.nearest ? low : (1 - rows.share) * low + rows.share * Row(at, rows.high, columns));
  }

  TensorAs<Target, Number> x, out;
  ResizeShape shape;
  int64_t items;
};

// Each input pixel collects from the outputs that blend it, so the order of the sum is fixed.
template <typename Target, typename Number>
struct ResizeGradient {
  explicit ResizeGradient(const Binding& op)
      : upstream(op, "Out@GRAD"),
        out(op, "X@GRAD"),
        shape(ResizeShape::Of(op)),
        items(op.Size("X")) {}

  // The first output whose taps reach `place`.
  DEVICE_FUNCTION int64_t First(int dim, int64_t place) const {
    int64_t begin = 0;
    for (int64_t end = shape.output.size[dim]; begin < end;) {
      const int64_t middle = (begin + end) / 2;
      if (shape.TapsAt(dim, middle).high < place) {
        begin = middle + 1;
      } else {
        end = middle;
      }
    }
    return begin;
  }

  // The share of `place` in an output from First() on, or -1 once past those that have one.
  DEVICE_FUNCTION float Share(int dim, int64_t index, int64_t place) const {
    const ResizeShape::Taps taps = shape.TapsAt(dim, index);
    if (index >= shape.output.size[dim] || taps.low > place) return -1;
    return taps.low == place ? 1 - taps.share : taps.share;
  }

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const Images::Position at = shape.input.PositionOf(i);
    const int64_t first_column = First(1, at[3]);
    double total = 0;
    for (int64_t row = First(0, at[2]); Share(0, row, at[2]) >= 0; ++row) {
      for (int64_t column = first_column; Share(1, column, at[3]) >= 0; ++column) {
        total += Share(0, row, at[2]) * Share(1, column, at[3]) *
                 upstream[shape.output.Offset(at[0], at[1], row, column)];
      }
    }
    out.Set(i, total);
  }

  TensorAs<Target, Number> upstream, out;
  ResizeShape shape;
  int64_t items;
};

// Whether each pixel just becomes a block of pixels, as in the necks of detectors.
inline bool RepeatsPixels(const OpView& op) {
  const ResizeShape shape = ResizeShape::Of(op);
  for (int dim = 0; dim < 2; ++dim) {
    const int64_t times = shape.output.size[dim] / shape.input.size[dim];
    // Only the inverse of a power of two is exact.
    if (times * shape.input.size[dim] != shape.output.size[dim] || (times & (times - 1)) != 0 ||
        shape.ratio[dim] != 1 / static_cast<float>(times)) {
      return false;
    }
  }
  return shape.nearest && !shape.aligns_corners;
}

inline Launch BindRepeatedPixels(const Binding& op) {
  const ResizeShape shape = ResizeShape::Of(op);
  const Images& in = shape.input;
  const int64_t inner = in.channels_last ? in.channels : 1;
  const Shape from = {in.batch * in.channels / inner * in.size[0], 1, in.size[1], 1, inner};
  Shape to = from;
  for (int dim = 0; dim < 2; ++dim) to[2 * dim + 1] = shape.output.size[dim] / in.size[dim];
  // A copy for each of a block's columns, so that the runs are whole rows.
  const Strides strides = StridesOf(to);
  const int64_t columns = inner == 1 && to[3] <= 8 ? std::exchange(to[3], 1) : 1;
  std::vector<Launch> copies;
  copies.reserve(columns);
  for (int64_t i = 0; i < columns; ++i) {
    copies.push_back(op.device().BindStridedCopy(
        {op.Type("X").dtype, to},
        {op.Data<std::byte>("Out") + i * SizeOf(op.Type("X").dtype), strides},
        {op.Data<std::byte>("X"), StridesOf(from)}));
  }
  return InSequence(std::move(copies));
}

template <typename Target>
void AddResizeReferenceKernels(KernelRegistry& kernels) {
  for (const std::string name :
       {"nearest_interp_v2", "nearest_interp", "bilinear_interp_v2", "bilinear_interp"}) {
    kernels.Add(name, {BindRepeatedPixels, RepeatsPixels});
    kernels.Add(name, PlainReferenceKernel<Target, Resize>());
    kernels.Add(name + "_grad", PlainReferenceKernel<Target, ResizeGradient>());
  }
}

}  // namespace shakedown
