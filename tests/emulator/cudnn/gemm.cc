// The one matmul under convolution and attention.

#include <algorithm>

#include "tests/emulator/cudnn/kernels.h"

namespace emulator::cudnn {
namespace {

constexpr int64_t kRows = 6;
constexpr int64_t kLanes = 8;
constexpr int64_t kColumns = 2 * kLanes;
constexpr int64_t kDepth = 256;

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));

// A strip of b, padded with zeros, that stays in the first-level cache.
struct alignas(32) Panel {
  Vector rows[kDepth][2];
  int64_t depth;
  int64_t width;
};

[[gnu::always_inline]] inline void AddPanel(int64_t m, Matrix a, const Panel& panel, float* c,
                                            int64_t c_stride) {
  for (int64_t top = 0; top < m; top += kRows) {
    // A short last tile repeats its last row, and drops those sums.
    const float* rows[kRows];
    for (int64_t i = 0; i < kRows; ++i) rows[i] = a.data + std::min(top + i, m - 1) * a.row_stride;
    Vector sums[kRows][2] = {};
    for (int64_t p = 0; p < panel.depth; ++p) {
#pragma GCC unroll 6
      for (int64_t i = 0; i < kRows; ++i) {
        const float factor = rows[i][p * a.column_stride];
        sums[i][0] += factor * panel.rows[p][0];
        sums[i][1] += factor * panel.rows[p][1];
      }
    }
    float tile[kRows][kColumns];
    __builtin_memcpy(tile, sums, sizeof(tile));
    for (int64_t i = 0; i < std::min(kRows, m - top); ++i) {
      float* out = c + (top + i) * c_stride;
#pragma omp simd
      for (int64_t j = 0; j < panel.width; ++j) out[j] += tile[i][j];
    }
  }
}

// Chosen by hand, because the resolver of target_clones runs before the sanitizers start. Without
// fused multiply-adds, both versions give the same bits.
#ifdef __x86_64__
[[gnu::target("avx2")]] void AddPanelAvx2(int64_t m, Matrix a, const Panel& panel, float* c,
                                          int64_t c_stride) {
  AddPanel(m, a, panel, c, c_stride);
}
#endif

void AddPanelFastest(int64_t m, Matrix a, const Panel& panel, float* c, int64_t c_stride) {
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) return AddPanelAvx2(m, a, panel, c, c_stride);
#endif
  AddPanel(m, a, panel, c, c_stride);
}

}  // namespace

void AddProduct(int64_t m, int64_t n, int64_t k, Matrix a, Matrix b, float* c) {
  Panel panel;
  for (int64_t start = 0; start < k; start += kDepth) {
    panel.depth = std::min(kDepth, k - start);
    const Matrix part{a.data + start * a.column_stride, a.row_stride, a.column_stride};
    for (int64_t left = 0; left < n; left += kColumns) {
      panel.width = std::min(kColumns, n - left);
      for (int64_t p = 0; p < panel.depth; ++p) {
        const float* source = b.data + (start + p) * b.row_stride + left * b.column_stride;
        for (int64_t j = 0; j < kColumns; ++j) {
          panel.rows[p][j / kLanes][j % kLanes] = j < panel.width ? source[j * b.column_stride] : 0;
        }
      }
      AddPanelFastest(m, part, panel, c + left, n);
    }
  }
}

}  // namespace emulator::cudnn
