// Reshapes, slices, indexes and reduces an Expr, with the meanings and gradients of PyTorch.

#pragma once

#include "tuner/import/expr/expr.h"

namespace shakedown {

// One size may be -1.
Expr Reshape(const Expr& x, Shape shape);
Expr Unsqueeze(const Expr& x, int64_t dim);
Expr Squeeze(const Expr& x, int64_t dim);
// Replaces the dimensions [first, last] with these sizes, of which one may be -1.
Expr Regroup(const Expr& x, int64_t first, int64_t last, const Shape& sizes);
// A vector as a tensor of this rank that varies along `dim`.
Expr Along(const Expr& vector, int dim, int rank);
// Undoes a reshape that merged the leading dimensions of `x`, so that each can still be sharded.
Expr Unmerged(const Expr& x);

Expr Permute(const Expr& x, const Ints& order);
Expr Transpose(const Expr& x, int64_t a, int64_t b);
// The order that moves each of `from` to its place in `to`.
Ints MovedOrder(int rank, const Ints& from, const Ints& to);
Ints InverseOrder(const Ints& order);
inline Expr MoveDim(const Expr& x, int64_t from, int64_t to) {
  return Permute(x, MovedOrder(x.rank(), {from}, {to}));
}

Shape Broadcast(const Shape& a, const Shape& b);
// A size of -1 is kept.
Expr Expand(const Expr& x, Shape shape);

// The bounds are those of a Python slice, with a positive step.
Expr Slice(const Expr& x, int64_t dim, int64_t start, int64_t end, int64_t step = 1);
Expr Select(const Expr& x, int64_t dim, int64_t index);
// `x` with `part` in place of that slice.
Expr WithSlice(const Expr& x, const Expr& part, int64_t dim, int64_t start, int64_t end,
               int64_t step = 1);
Expr Flip(const Expr& x, int64_t dim);
Exprs Split(const Expr& x, int64_t dim, const Ints& sizes);
// Parts that are absent or empty are left out.
Expr Cat(Exprs parts, int64_t dim);
// A negative amount crops.
Expr Pad(const Expr& x, int64_t dim, int64_t before, int64_t after, double value = 0);

// The dimensions of `index` take the place of `dim`.
Expr IndexSelect(const Expr& x, int64_t dim, const Expr& index);
Expr Gather(const Expr& x, int64_t dim, const Expr& index);
// `index` and `values` broadcast to the sizes of `x` in the other dimensions. `reduce` is that of
// our op put_along_axis.
Expr Scatter(const Expr& x, int64_t dim, const Expr& index, const Expr& values, const char* reduce);
// The reverse of IndexSelect: `values` has the dimensions of `index` in place of `dim`.
Expr PutAt(const Expr& x, int64_t dim, const Expr& index, const Expr& values, const char* reduce);
// The places [count, size] of sliding windows.
Expr WindowPlaces(ExprBuilder& builder, int64_t count, int64_t size, int64_t stride,
                  int64_t dilation);

// No dimensions means all of them.
Expr Reduce(std::string_view op, const Expr& x, const Ints& dims, bool keep);
inline Expr Sum(const Expr& x, const Ints& dims = {}, bool keep = false) {
  return Reduce("reduce_sum", x, dims, keep);
}
inline Expr Mean(const Expr& x, const Ints& dims = {}, bool keep = false) {
  return Reduce("reduce_mean", Float(x), dims, keep);
}
// The elements that tie share the gradient.
Expr Extreme(const Expr& x, bool largest, const Ints& dims, bool keep);
// The first place of the extreme, with the dimension kept.
Expr ArgExtreme(const Expr& x, bool largest, int64_t dim);
// Its gradient is zero where it is zero.
Expr VectorNorm(const Expr& x, double order, const Ints& dims, bool keep);
Expr Cumsum(const Expr& x, int64_t dim);

Expr Matmul(const Expr& x, const Expr& y);
// The weight is [outputs, inputs], and the bias may be absent.
Expr Linear(const Expr& x, const Expr& weight, const Expr& bias);
Expr Dropout(const Expr& x, double chance);

}  // namespace shakedown
