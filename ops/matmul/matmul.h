// Describes every matmul op as one batched GEMM, so that inference and kernels share its shapes:
// Out[batch, m, n] = alpha * X[batch, m, k] Y[batch, k, n]. Either operand may be stored
// transposed, and the batch dimensions of either may broadcast.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

struct MatmulShape {
  // The operands as stored, with at least two dimensions each.
  Shape x;
  Shape y;
  bool transpose_x = false;
  bool transpose_y = false;
  float alpha = 1;
  Shape batch;
  int64_t m = 0;
  int64_t n = 0;
  int64_t k = 0;
  // The shape that the op gives its result.
  Shape out;

  // Where X is a stack of row-major matrices and Y is one matrix, X is taken as one tall matrix.
  static MatmulShape Of(const AttributeView& op, const Shape& x, const Shape& y);
  static MatmulShape Of(const OpView& op) { return Of(op, op.Dims("X"), op.Dims("Y")); }

  // An operand's batch dimensions, padded to the rank of `batch`.
  Shape BatchOf(const Shape& operand) const;
  // With the sizes padded that keep a row of a half-precision matrix from being whole 16-byte
  // packs. `out` stays as it is.
  MatmulShape AlignedFor(DType dtype) const;
};

// Whether the op is a matmul of two plain matrices, the first of which may be a stack of rows. Only
// such an op can become a fused_matmul.
bool IsOneGemm(const OpView& op);

}  // namespace shakedown
