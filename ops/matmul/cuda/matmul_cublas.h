#pragma once

#include "ops/matmul/matmul.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// The matmul's batch, with the offsets of the matrices of X, Y and Out.
StridedShape StacksOf(const MatmulShape& shape);

// The workspace for cuBLASLt and for padded operands. It follows from the shapes alone.
int64_t CublasWorkspace(const OpView& op);
// Empty, with the fallback recorded, if cuBLASLt does not take it.
Launch BindCublasMatmul(const Binding& op);
// A `merge` function: takes a GELU after a matmul with a bias, unless
// a kernel of its own is faster.
Merged MergeEpilogue(std::span<const Binding> ops);

}  // namespace shakedown::cuda
