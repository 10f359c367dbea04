// Multiplies one 128 by 128 tile on the tensor cores, for a GEMM that no library can take because
// its rows are gathered and its sizes are known only on the device. While a block multiplies one
// slab of its operands from shared memory, it loads the next into registers.

#pragma once

#ifdef __CUDACC__
#include <mma.h>
#endif

#include <type_traits>

#include "runtime/cuda/launch.cuh"

namespace shakedown::cuda {

constexpr int kTensorTile = 128;

// The rows [0, count) of a matrix, which `order` picks from memory if it is given.
template <typename T>
struct GatheredRows {
  T* data;
  int64_t count;
  int64_t columns;
  const int32_t* order = nullptr;
  // How many neighbouring values of `order` stand for the same row in memory.
  int32_t sharing = 1;

  __device__ T* Row(int64_t row) const {
    return data + (order == nullptr ? row : order[row] / sharing) * columns;
  }
};

// A slab of one operand: 128 of the result's rows or columns, by 32 of the summed dimension. With
// kSumsRows, the operand's rows are that dimension.
template <typename T, bool kSumsRows>
struct Slab {
  static constexpr int kDepth = 32;
  static constexpr int kRows = kSumsRows ? kDepth : kTensorTile;
  static constexpr int kColumns = kSumsRows ? kTensorTile : kDepth;
  static constexpr int kVector = 8;
  // The padding spreads the rows over the banks.
  static constexpr int kStride = kColumns + kVector;
  static constexpr int kLoads = kRows * kColumns / kVector / kThreads;

  struct Loaded {
    uint4 vectors[kLoads];
  };

  __device__ static int RowOf(int load) {
    return (static_cast<int>(threadIdx.x) + load * kThreads) / (kColumns / kVector);
  }
  __device__ static int Column() {
    return static_cast<int>(threadIdx.x) % (kColumns / kVector) * kVector;
  }

  __device__ static uint4 LoadRagged(const T* from, int64_t count) {
    const auto pair = [&](int i) {
      const auto* const bits = reinterpret_cast<const uint16_t*>(from);
      return (i < count ? uint32_t{bits[i]} : 0) |
             (i + 1 < count ? uint32_t{bits[i + 1]} << 16 : 0);
    };
    return {pair(0), pair(2), pair(4), pair(6)};
  }

  // With zeros past the matrix's edges.
  __device__ static Loaded Load(const GatheredRows<const T>& matrix, int64_t first, int64_t k) {
    Loaded loaded{};
    const int64_t column = (kSumsRows ? first : k) + Column();
#pragma unroll
    for (int load = 0; load < kLoads; ++load) {
      const int64_t row = (kSumsRows ? k : first) + RowOf(load);
      if (row >= matrix.count || column >= matrix.columns) continue;
      const T* const from = matrix.Row(row) + column;
      loaded.vectors[load] = matrix.columns % kVector == 0
                                 ? *reinterpret_cast<const uint4*>(from)
                                 : LoadRagged(from, matrix.columns - column);
    }
    return loaded;
  }

  __device__ void Store(const Loaded& loaded) {
#pragma unroll
    for (int load = 0; load < kLoads; ++load)
      vectors[(RowOf(load) * kStride + Column()) / kVector] = loaded.vectors[load];
  }

  __device__ const T* At(int outer, int k) const {
    return reinterpret_cast<const T*>(vectors) +
           (kSumsRows ? k * kStride + outer : outer * kStride + k);
  }

  alignas(32) uint4 vectors[kRows * kStride / kVector];
};

// Declare it __shared__. The eight warps each take 32 rows by 64 columns of the tile.
template <typename T, bool kLeftSumsRows, bool kRightSumsRows>
class TensorCoreTile {
 public:
  // The tile of `out` that starts at (row, column). The whole block must call it.
  __device__ void Multiply(const GatheredRows<const T>& a, const GatheredRows<const T>& b,
                           const GatheredRows<T>& out, int64_t row, int64_t column) {
    const int warp = static_cast<int>(threadIdx.x) / kWarp;
    const int warp_row = warp / 2 * kDown * kSide;
    const int warp_column = warp % 2 * kAcross * kSide;
    Sums sums[kDown * kAcross];
#pragma unroll
    for (Sums& sum : sums) nvcuda::wmma::fill_fragment(sum, 0.0F);

    const int64_t depth = kLeftSumsRows ? a.count : a.columns;
    auto next_left = Left::Load(a, row, 0);
    auto next_right = Right::Load(b, column, 0);
    for (int64_t k = 0; k < depth; k += Left::kDepth) {
      __syncthreads();
      left_.Store(next_left);
      right_.Store(next_right);
      __syncthreads();
      next_left = Left::Load(a, row, k + Left::kDepth);
      next_right = Right::Load(b, column, k + Left::kDepth);
      AddSlabs(sums, warp_row, warp_column);
    }
#pragma unroll
    for (int i = 0; i < kDown * kAcross; ++i) {
      Write(sums[i], staged_[warp], out, row + warp_row + i / kAcross * kSide,
            column + warp_column + i % kAcross * kSide);
    }
  }

 private:
  static constexpr int kSide = 16;
  static constexpr int kDown = 2;
  static constexpr int kAcross = 4;
  using Left = Slab<T, kLeftSumsRows>;
  using Right = Slab<T, kRightSumsRows>;
  template <typename Use, bool kRowMajor>
  using Fragment = nvcuda::wmma::fragment<
      Use, kSide, kSide, kSide, T,
      std::conditional_t<kRowMajor, nvcuda::wmma::row_major, nvcuda::wmma::col_major>>;
  using Sums = nvcuda::wmma::fragment<nvcuda::wmma::accumulator, kSide, kSide, kSide, float>;

  __device__ void AddSlabs(Sums (&sums)[kDown * kAcross], int row, int column) const {
#pragma unroll
    for (int k = 0; k < Left::kDepth; k += kSide) {
      Fragment<nvcuda::wmma::matrix_a, !kLeftSumsRows> a[kDown];
#pragma unroll
      for (int i = 0; i < kDown; ++i)
        nvcuda::wmma::load_matrix_sync(a[i], left_.At(row + i * kSide, k), Left::kStride);
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        Fragment<nvcuda::wmma::matrix_b, kRightSumsRows> b;
        nvcuda::wmma::load_matrix_sync(b, right_.At(column + j * kSide, k), Right::kStride);
#pragma unroll
        for (int i = 0; i < kDown; ++i)
          nvcuda::wmma::mma_sync(sums[i * kAcross + j], a[i], b, sums[i * kAcross + j]);
      }
    }
  }

  // Through shared memory, since the layout of a fragment is not documented.
  __device__ static void Write(const Sums& sums, float* staged, const GatheredRows<T>& out,
                               int64_t row, int64_t column) {
    if (row >= out.count || column >= out.columns) return;
    __syncwarp();
    nvcuda::wmma::store_matrix_sync(staged, sums, kSide, nvcuda::wmma::mem_row_major);
    __syncwarp();
    for (int i = static_cast<int>(threadIdx.x) % kWarp; i < kSide * kSide; i += kWarp) {
      if (row + i / kSide < out.count && column + i % kSide < out.columns)
        out.Row(row + i / kSide)[column + i % kSide] = static_cast<T>(staged[i]);
    }
  }

  Left left_;
  Right right_;
  alignas(32) float staged_[kThreads / kWarp][kSide * kSide];
};

}  // namespace shakedown::cuda
