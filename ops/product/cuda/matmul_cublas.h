#pragma once

#include "ops/product/matmul.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// The product's batch, with the offsets of the matrices of X, Y and Out.
StridedShape StacksOf(const ProductShape& shape);

// The workspace that cuBLASLt may use. It follows from the shapes alone.
int64_t CublasWorkspace(const OpView& op);
// Empty if cuBLASLt has no algorithm for it.
Launch BindCublasProduct(const Binding& op);
// A `merge` function: takes a bias that is added to the product, and a GELU after that.
Merged MergeEpilogue(std::span<const Binding> ops);

}  // namespace shakedown::cuda
