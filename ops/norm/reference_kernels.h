// Provides the reference kernels of rms_norm, which serve --no_fusion. A fused loop runs it
// otherwise.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"

namespace shakedown {

template <typename Target, typename Number>
struct RmsNormRows {
  explicit RmsNormRows(const Binding& op)
      : x(op, "X"),
        scale(op, "Scale"),
        variance(op, "Variance"),
        y(op, "Y"),
        epsilon(op.Real("epsilon")),
        width(op.Size("Scale")),
        items(op.Size("Variance")) {}

  DEVICE_FUNCTION void operator()(int64_t row) const {
    const int64_t first = row * width;
    double squares = 0;
    for (int64_t i = 0; i < width; ++i) squares += x[first + i] * x[first + i];
    squares /= static_cast<double>(width);
    variance.Set(row, squares);
    const double inverse = 1 / sqrt(squares + epsilon);
    for (int64_t i = 0; i < width; ++i) y.Set(first + i, x[first + i] * inverse * scale[i]);
  }

  TensorAs<Target, Number> x, scale, variance, y;
  double epsilon;
  int64_t width, items;
};

// The items are the rows of X's gradient, and then the elements of the scale's.
template <typename Target, typename Number>
struct RmsNormGradient {
  explicit RmsNormGradient(const Binding& op)
      : x(op, "X"),
        scale(op, "Scale"),
        variance(op, "Variance"),
        dy(op, "Y@GRAD"),
        dx(op, "X@GRAD"),
        dscale(op, "Scale@GRAD"),
        epsilon(op.Real("epsilon")),
        width(op.Size("Scale")),
        rows(op.Size("Variance")),
        items(rows + (op.Has("Scale@GRAD") ? width : 0)) {}

  DEVICE_FUNCTION double Inverse(int64_t row) const { return 1 / sqrt(variance[row] + epsilon); }

  DEVICE_FUNCTION void operator()(int64_t item) const {
    double sum = 0;
    if (item >= rows) {
      for (int64_t row = 0, at = item - rows; row < rows; ++row, at += width)
        sum += dy[at] * x[at] * Inverse(row);
      return dscale.Set(item - rows, sum);
    }
    if (!dx.exists()) return;
    const int64_t first = item * width;
    const double inverse = Inverse(item);
    for (int64_t i = 0; i < width; ++i) sum += dy[first + i] * scale[i] * x[first + i];
    const double along = sum * inverse * inverse / static_cast<double>(width);
    for (int64_t i = 0; i < width; ++i)
      dx.Set(first + i, (dy[first + i] * scale[i] - x[first + i] * along) * inverse);
  }

  TensorAs<Target, Number> x, scale, variance, dy, dx, dscale;
  double epsilon;
  int64_t width, rows, items;
};

template <typename Target>
void AddNormReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("rms_norm", PlainReferenceKernel<Target, RmsNormRows>());
  kernels.Add("rms_norm_grad", PlainReferenceKernel<Target, RmsNormGradient>());
}

}  // namespace shakedown
