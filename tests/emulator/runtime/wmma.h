#pragma once

// The part of CUDA's warp matrix functions that our kernels use. How a fragment is spread over a
// warp is not documented, so here the first lane holds all of it.

#include <cuda_runtime.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <type_traits>

// NOLINTBEGIN(readability-identifier-naming): the names are NVIDIA's
namespace nvcuda::wmma {

struct matrix_a;
struct matrix_b;
struct accumulator;
struct row_major;
struct col_major;
enum layout_t { mem_row_major };

template <typename Use, int M, int N, int K, typename T, typename Layout = void>
struct fragment {
  static_assert(M == 16 && N == 16 && K == 16);
  std::array<float, 256> by_rows;
};

inline bool IsFirstLane() { return threadIdx.x % 32 == 0; }

template <typename T>
void RequireAligned(const T* data, unsigned stride) {
  if (reinterpret_cast<uintptr_t>(data) % 32 == 0 && stride * sizeof(T) % 16 == 0) return;
  std::fputs("a warp matrix needs a 32-byte aligned address and a 16-byte aligned stride\n",
             stderr);
  std::abort();
}

template <typename Fragment>
void fill_fragment(Fragment& to, float value) {
  if (IsFirstLane()) to.by_rows.fill(value);
}

template <typename Use, typename T, typename Layout>
void load_matrix_sync(fragment<Use, 16, 16, 16, T, Layout>& to, const T* from, unsigned stride) {
  RequireAligned(from, stride);
  for (unsigned i = 0; i < 256 && IsFirstLane(); ++i) {
    const bool by_rows = std::is_same_v<Layout, row_major>;
    to.by_rows[i] =
        static_cast<float>(from[by_rows ? i / 16 * stride + i % 16 : i % 16 * stride + i / 16]);
  }
}

template <typename Sums, typename A, typename B>
__attribute__((no_sanitize("thread"), noinline)) void mma_sync(Sums& to, const A& a, const B& b,
                                                               const Sums& added) {
  if (!IsFirstLane()) return;
  const float* const left = a.by_rows.data();
  const float* const right = b.by_rows.data();
  float* const sums = (to = added).by_rows.data();
  for (int i = 0; i < 256; ++i) {
    for (int k = 0; k < 16; ++k) sums[i] += left[i / 16 * 16 + k] * right[k * 16 + i % 16];
  }
}

template <typename Sums>
void store_matrix_sync(float* to, const Sums& from, unsigned stride, layout_t /*layout*/) {
  RequireAligned(to, stride);
  for (unsigned i = 0; i < 256 && IsFirstLane(); ++i)
    to[i / 16 * stride + i % 16] = from.by_rows[i];
}

}  // namespace nvcuda::wmma
// NOLINTEND(readability-identifier-naming)
