#include "ops/matmul/matmul.h"

#include "ops/common/cuda/tiles.cuh"
#include "ops/matmul/cuda/matmul_cublas.h"
#include "ops/matmul/family.h"

namespace shakedown::cuda {
namespace {

// A tensor of the result's type, which is T or fp32. One that is left out reads as zeros.
template <typename T>
struct Result {
  Result(const Binding& op, const char* slot)
      : data(op.Data<T>(slot)), is_fp32(op.Type("Out").dtype == DType::kFloat32) {}

  __device__ float Get(int64_t at) const {
    if (data == nullptr) return 0;
    return is_fp32 ? reinterpret_cast<const float*>(data)[at] : static_cast<float>(data[at]);
  }
  __device__ void Set(int64_t at, float number) const {
    if (is_fp32) {
      reinterpret_cast<float*>(data)[at] = number;
    } else {
      data[at] = static_cast<T>(number);
    }
  }

  T* data;
  bool is_fp32;
};

// For the shapes that cuBLASLt refuses: a block for each tile of each result.
template <typename T>
struct TiledMatmul {
  // The first of each stack.
  Matrix<T> x;
  Matrix<T> y;
  Result<T> bias;
  Result<T> addend;
  Result<T> out;
  StridedShape batch;
  float alpha;

  constexpr int64_t across() const { return CeilDiv(y.columns, kTile); }
  constexpr int64_t tiles() const { return CeilDiv(x.rows, kTile) * across(); }

  __device__ void operator()() const {
    __shared__ TilePair pair;
    const StridedShape::Offsets offsets = batch.OffsetsOf(blockIdx.x / tiles());
    const int64_t row = blockIdx.x % tiles() / across() * kTile;
    const int64_t column = blockIdx.x % across() * kTile;
    Matrix<T> a = x.From(row, 0);
    Matrix<T> b = y.From(0, column);
    a.data += offsets[0];
    b.data += offsets[1];
    const Patch sums = pair.Matmul(a, b);
    Patch::Each([&](int i, int j) {
      if (Patch::Row(i) >= a.rows || Patch::Column(j) >= b.columns) return;
      const int64_t feature = column + Patch::Column(j);
      const int64_t at = offsets[2] + (row + Patch::Row(i)) * y.columns + feature;
      out.Set(at, sums.at[i][j] * alpha + bias.Get(feature) + addend.Get(at));
    });
  }
};

Launch BindTiled(const Binding& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const auto matrix = [&](const char* slot, int64_t rows, int64_t columns, bool transposed) {
      return transposed ? Matrix<T>{op.Data<T>(slot), rows, columns, 1, rows}
                        : Matrix<T>{op.Data<T>(slot), rows, columns, columns, 1};
    };
    const TiledMatmul<T> body{matrix("X", shape.m, shape.k, shape.transpose_x),
                              matrix("Y", shape.k, shape.n, shape.transpose_y),
                              {op, "Bias"},
                              {op, "Addend"},
                              {op, "Out"},
                              StacksOf(shape),
                              shape.alpha};
    return BindBlocks(Gpu::Of(op), body, body.batch.elements * body.tiles());
  });
}

Launch BindMatmul(const Binding& op) {
  const Launch launch = BindCublasMatmul(op);
  return launch ? launch : BindTiled(op);
}

}  // namespace

void AddMatmul(KernelRegistry& kernels) {
  for (const char* name : {"matmul_v2", "matmul", "mul", "fused_matmul"}) {
    kernels.Add(name, {.bind = BindMatmul,
                       .supports = NoFloat64,
                       .workspace = CublasWorkspace,
                       .merge = MergeEpilogue});
  }
}

}  // namespace shakedown::cuda
