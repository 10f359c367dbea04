#include "ops/matmul/matmul.h"

#include "ops/common/cuda/tiles.cuh"
#include "ops/matmul/cuda/matmul_cublas.h"
#include "ops/matmul/family.h"

namespace shakedown::cuda {
namespace {

// For the shapes that cuBLASLt refuses: a block for each tile of each result.
template <typename T>
struct TiledMatmul {
  // The first of each stack.
  Matrix<T> x;
  Matrix<T> y;
  Matrix<T> out;
  StridedShape batch;
  float alpha;

  constexpr int64_t across() const { return CeilDiv(out.columns, kTile); }
  constexpr int64_t tiles() const { return CeilDiv(out.rows, kTile) * across(); }

  __device__ void operator()() const {
    __shared__ TilePair pair;
    const StridedShape::Offsets offsets = batch.OffsetsOf(blockIdx.x / tiles());
    const int64_t row = blockIdx.x % tiles() / across() * kTile;
    const int64_t column = blockIdx.x % across() * kTile;
    Matrix<T> a = x.From(row, 0);
    Matrix<T> b = y.From(0, column);
    Matrix<T> c = out.From(row, column);
    a.data += offsets[0];
    b.data += offsets[1];
    c.data += offsets[2];
    c.Store(pair.Matmul(a, b), [&](int) { return alpha; });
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
                              matrix("Out", shape.m, shape.n, false), StacksOf(shape), shape.alpha};
    return BindBlocks(Gpu::Of(op), body, body.batch.elements * body.tiles());
  });
}

Launch BindMatmul(const Binding& op) {
  const Launch launch = BindCublasMatmul(op);
  return launch ? launch : BindTiled(op);
}

}  // namespace

void AddMatmul(KernelRegistry& kernels) {
  for (const char* name : {"matmul_v2", "matmul", "mul"}) {
    kernels.Add(name, {.bind = BindMatmul,
                       .supports = NoFloat64,
                       .workspace = CublasWorkspace,
                       .merge = MergeEpilogue});
  }
}

}  // namespace shakedown::cuda
