// Provides the reference kernel of the matrix inverse.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"

namespace shakedown {

// Gauss-Jordan elimination with partial pivoting, in fp64. An item is a matrix A, and its part of
// the workspace holds [A | I].
template <typename Target, typename Number>
struct InvertMatrices {
  explicit InvertMatrices(const Binding& op)
      : x(op, "Input"),
        out(op, "Output"),
        workspace(op.Workspace<double>()),
        size(op.Dims("Input").back()),
        items(op.Size("Input") / size / size) {}

  DEVICE_FUNCTION void Eliminate(double* rows, int64_t column) const {
    const int64_t width = 2 * size;
    int64_t best = column;
    for (int64_t i = column; i < size; ++i) {
      if (fabs(rows[i * width + column]) > fabs(rows[best * width + column])) best = i;
    }
    const double pivot = rows[best * width + column];
    for (int64_t j = 0; j < width; ++j) {
      const double scaled = rows[best * width + j] / pivot;
      rows[best * width + j] = rows[column * width + j];
      rows[column * width + j] = scaled;
    }
    for (int64_t i = 0; i < size; ++i) {
      const double factor = rows[i * width + column];
      for (int64_t j = 0; i != column && j < width; ++j)
        rows[i * width + j] -= factor * rows[column * width + j];
    }
  }

  DEVICE_FUNCTION void operator()(int64_t matrix) const {
    const int64_t first = matrix * size * size;
    double* const rows = workspace + 2 * first;
    for (int64_t i = 0; i < size * size; ++i) {
      rows[i + i / size * size] = x[first + i];
      rows[i + i / size * size + size] = i / size == i % size ? 1 : 0;
    }
    for (int64_t column = 0; column < size; ++column) Eliminate(rows, column);
    for (int64_t i = 0; i < size * size; ++i) out.Set(first + i, rows[i + i / size * size + size]);
  }

  TensorAs<Target, double> x, out;
  double* workspace;
  int64_t size, items;
};

template <typename Target>
void AddMatmulReferenceKernels(KernelRegistry& kernels) {
  Kernel inverse = PlainReferenceKernel<Target, InvertMatrices>();
  inverse.workspace = [](const OpView& op) {
    return 2 * op.Size("Input") * int64_t{sizeof(double)};
  };
  kernels.Add("inverse", inverse);
}

}  // namespace shakedown
