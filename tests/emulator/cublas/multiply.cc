#include "tests/emulator/cublas/multiply.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <numbers>
#include <vector>

#include "tests/emulator/elements.h"

namespace emulator::cublas {
namespace {

// The rows computed at once. Their sums fit in the vector registers of any host.
constexpr int64_t kPanel = 16;
using Sums = std::array<float, kPanel>;

// To ten bits of mantissa, with ties away from zero as the GPU's conversion has them.
float RoundToTf32(float value) {
  if (!std::isfinite(value)) return value;
  return std::bit_cast<float>((std::bit_cast<uint32_t>(value) + 0x1000) & ~0x1fffu);
}

// Copies `rows` rows from `first` on, as floats in columns that are `ld` apart.
void Pack(const Matrix& matrix, int64_t batch, int64_t first, int64_t rows, int64_t ld, bool tf32,
          std::vector<float>& packed) {
  packed.assign(ld * matrix.cols, 0.0f);
  WithElementType(matrix.type, [&]<typename T>(T) {
    for (int64_t col = 0; col < matrix.cols; ++col) {
      for (int64_t row = 0; row < rows; ++row) {
        packed[col * ld + row] =
            static_cast<float>(Load<T>(matrix.data, matrix.Index(batch, first + row, col)));
      }
    }
  });
  if (tf32) std::ranges::transform(packed, packed.begin(), RoundToTf32);
}

Sums Dot(const float* panel, const float* column, int64_t depth, int64_t splits) {
  Sums total{};
  for (int64_t split = 0; split < splits; ++split) {
    float part[kPanel] = {};
    const int64_t end = depth * (split + 1) / splits;
    for (int64_t k = depth * split / splits; k < end; ++k) {
#pragma GCC unroll 16
      for (int64_t i = 0; i < kPanel; ++i) part[i] += panel[k * kPanel + i] * column[k];
    }
#pragma GCC unroll 16
    for (int64_t i = 0; i < kPanel; ++i) total[i] += part[i];
  }
  return total;
}

// The tanh form, which is the one that the library computes.
float Gelu(float x) {
  constexpr float kScale = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5f * x * (1 + std::tanh(kScale * (x + 0.044715f * x * x * x)));
}

// C, the bias and aux all have D's type, T.
template <typename T>
void Finish(const Problem& p, float value, float beta, int64_t batch, int64_t row, int64_t col) {
  const auto load = [&](const Matrix& matrix) {
    return static_cast<float>(Load<T>(matrix.data, matrix.Index(batch, row, col)));
  };
  if (beta != 0) value += beta * load(p.c);
  if (p.HasBias()) value += load(p.bias);
  if (p.HasAux()) Store(p.aux.data, p.aux.Index(batch, row, col), static_cast<T>(value));
  if (p.HasRelu()) value = std::max(value, 0.0f);
  if (p.HasGelu()) value = Gelu(value);
  Store(p.d.data, p.d.Index(batch, row, col), static_cast<T>(value));
}

}  // namespace

void Multiply(const Problem& problem, float alpha, float beta, int64_t splits) {
  const int64_t depth = problem.a.cols;
  std::vector<float> panel;
  std::vector<float> columns;
  for (int64_t batch = 0; batch < problem.d.batches; ++batch) {
    Pack(problem.b, batch, 0, depth, depth, problem.tf32, columns);
    for (int64_t first = 0; first < problem.d.rows; first += kPanel) {
      const int64_t rows = std::min(kPanel, problem.d.rows - first);
      Pack(problem.a, batch, first, rows, kPanel, problem.tf32, panel);
      for (int64_t col = 0; col < problem.d.cols; ++col) {
        const Sums sums = Dot(panel.data(), &columns[col * depth], depth, splits);
        WithElementType(problem.d.type, [&]<typename T>(T) {
          for (int64_t i = 0; i < rows; ++i) {
            Finish<T>(problem, alpha * sums[i], beta, batch, first + i, col);
          }
        });
      }
    }
  }
}

}  // namespace emulator::cublas
