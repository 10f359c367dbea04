// Provides the tiled fp32 matmul from which our own matmul and attention kernels are built. A tile
// is 64 by 64; a block's threads form a square of 16 by 16, and each keeps a patch of 4 by 4
// results in registers. Kernels that use it must have kThreads threads per block.

#pragma once

#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {

constexpr int kTile = 64;
constexpr int kPatch = 4;
constexpr int kPatchesAcross = kTile / kPatch;
static_assert(kPatchesAcross * kPatchesAcross == kThreads);

struct Patch {
  float at[kPatch][kPatch] = {};

  // The place in the tile of this thread's result [i][j].
  __device__ static int Row(int i) {
    return static_cast<int>(threadIdx.x) / kPatchesAcross * kPatch + i;
  }
  __device__ static int Column(int j) {
    return static_cast<int>(threadIdx.x) % kPatchesAcross * kPatch + j;
  }

  // Calls body(i, j), unrolled, so that patches stay in registers.
  template <typename Body>
  __device__ static void Each(const Body& body) {
#pragma unroll
    for (int index = 0; index < kPatch * kPatch; ++index) body(index / kPatch, index % kPatch);
  }
};

// A matrix in global memory. One of its strides is 1.
template <typename T>
struct Matrix {
  T* data;
  int64_t rows;
  int64_t columns;
  int64_t row_stride;
  int64_t column_stride = 1;

  constexpr Matrix Transposed() const { return {data, columns, rows, column_stride, row_stride}; }
  constexpr Matrix From(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, rows - row, columns - column,
            row_stride, column_stride};
  }

  // Stores the block's patches in the first tile, each element times factor(i).
  template <typename Factor>
  __device__ void Store(const Patch& patch, const Factor& factor) const {
    Patch::Each([&](int i, int j) {
      if (Patch::Row(i) >= rows || Patch::Column(j) >= columns) return;
      data[Patch::Row(i) * row_stride + Patch::Column(j) * column_stride] =
          static_cast<T>(patch.at[i][j] * factor(i));
    });
  }
};

// The block's patches as one matrix, or as its transpose.
template <bool kTransposed>
struct Patches {
  const Patch& patch;
};

class Tile {
 public:
  // The first `depth` rows of the matrix's first tile, with zeros past its edge. Neighbouring
  // threads read neighbouring elements.
  template <typename T>
  __device__ void Fill(const Matrix<T>& matrix, int depth) {
    const bool along_rows = matrix.column_stride == 1;
#pragma unroll 4
    for (int index = static_cast<int>(threadIdx.x); index < kTile * kTile; index += kThreads) {
      const int row = along_rows ? index / kTile : index % kTile;
      const int column = along_rows ? index % kTile : index / kTile;
      if (row >= depth) continue;
      const int64_t offset = row * matrix.row_stride + column * matrix.column_stride;
      numbers_[row][column] = column < matrix.columns ? static_cast<float>(matrix.data[offset]) : 0;
    }
  }

  template <bool kTransposed>
  __device__ void Fill(const Patches<kTransposed>& from, int /*depth*/) {
#pragma unroll
    for (int line = 0; line < kPatch; ++line) {
      const int row = kTransposed ? Patch::Column(line) : Patch::Row(line);
      const int column = kTransposed ? Patch::Row(0) : Patch::Column(0);
      const auto at = [&](int i) {
        return kTransposed ? from.patch.at[i][line] : from.patch.at[line][i];
      };
      *reinterpret_cast<float4*>(&numbers_[row][column]) = {at(0), at(1), at(2), at(3)};
    }
  }

  __device__ std::array<float, kPatch> Four(int row, int column) const {
    return At<kPatch>{column}.Load(numbers_[row]);
  }

 private:
  // The padding spreads a column over the banks, and keeps rows aligned.
  alignas(16) float numbers_[kTile][kTile + kPatch];
};

// Declare it __shared__.
struct TilePair {
  // sums += a^T b over the first `depth` rows of both, but at most a tile's. Each is a Matrix or
  // Patches. The whole block must call it.
  template <typename A, typename B>
  __device__ void MultiplyAdd(Patch& sums, const A& a, const B& b, int64_t depth) {
    const int rows = static_cast<int>(std::min(depth, int64_t{kTile}));
    // The previous call may still be reading the tiles.
    __syncthreads();
    left.Fill(a, rows);
    right.Fill(b, rows);
    __syncthreads();
#pragma unroll 4
    for (int row = 0; row < rows; ++row) {
      const auto x = left.Four(row, Patch::Row(0));
      const auto y = right.Four(row, Patch::Column(0));
      Patch::Each([&](int i, int j) { sums.at[i][j] += x[i] * y[j]; });
    }
  }

  // The first tile of the matmul of `a` and `b`.
  template <typename T>
  __device__ Patch Matmul(const Matrix<T>& a, const Matrix<T>& b) {
    Patch sums;
    for (int64_t k = 0; k < b.rows; k += kTile) {
      MultiplyAdd(sums, a.From(0, k).Transposed(), b.From(k, 0), b.rows - k);
    }
    return sums;
  }

  Tile left;
  Tile right;
};

}  // namespace shakedown::cuda
