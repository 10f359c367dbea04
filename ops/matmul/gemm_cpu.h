// Provides the blocked GEMM that the CPU's matmul, attention and 1x1 convolution kernels share.
// Callers supply the scratch memory. The order of each element's sum depends on k alone, so the
// result is the same for any number of threads.

#pragma once

#include <cstdint>

#include "runtime/fusible.h"

namespace shakedown {

// A matrix whose rows, or whose columns if it is transposed, are contiguous and `stride` apart.
struct Matrix {
  const float* data = nullptr;
  int64_t stride = 0;
  bool transposed = false;

  const float* At(int64_t row, int64_t column) const {
    return data + (transposed ? column * stride + row : row * stride + column);
  }
  Matrix From(int64_t row, int64_t column) const { return {At(row, column), stride, transposed}; }
  Matrix Transposed() const { return {data, stride, !transposed}; }
};

// c[m, n] = alpha * a[m, k] b[k, n], plus the old c if `accumulate`.
struct Gemm {
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  Matrix a;
  Matrix b;
  float* c = nullptr;
  int64_t c_stride = 0;
  float alpha = 1;
  bool accumulate = false;
  // Each float of a and b stands for two bf16 numbers that are neighbours along k, and k counts
  // those pairs. It needs HasBFloat16Gemm().
  bool in_pairs = false;
  // If given, it is added in place of the old c, and may be c. A stride of 0 repeats one row.
  Matrix addend;
  // An optional epilogue, which is called on each finished range of c, counted from `origin`.
  const RangeWork* then = nullptr;
  const float* origin = nullptr;

  Gemm Then(const RangeWork* work, const float* counted_from) const {
    Gemm gemm = *this;
    gemm.then = work;
    gemm.origin = counted_from;
    return gemm;
  }
};

bool HasBFloat16Gemm();

// The scratch that one thread needs for any matmul up to this size. A multiple of 16.
int64_t GemmScratchFloats(int64_t m, int64_t n, int64_t k);

// On the calling thread.
void SerialGemm(const Gemm& gemm, float* scratch);
// The same on bf16 instructions, which needs HasBFloat16Gemm(). It first rounds a and b to bf16,
// into `pairs`, which must hold PairedFloats().
void SerialGemmInBFloat16(const Gemm& gemm, float* pairs, float* scratch);
inline int64_t PairedFloats(int64_t m, int64_t n, int64_t k) { return (m + n) * ((k + 1) / 2); }
// On all threads, with scratch for each.
void ParallelGemm(const Gemm& gemm, float* scratch);

// Multiply-adds below which another thread costs more than it saves.
constexpr int64_t kGemmGrain = 1 << 17;

}  // namespace shakedown
