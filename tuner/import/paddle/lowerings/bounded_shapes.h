// Tracks the tensors whose sizes depend on the data, as XLA's bounded dynamic shapes do. Such a
// tensor is padded at the end of a dimension to a static bound, and a scalar holds its true length.
// The padding may hold anything, so an op that mixes entries along that dimension must mask it.

#pragma once

#include <unordered_map>

#include "tuner/import/expr/expr.h"

namespace shakedown {

class BoundedShapes {
 public:
  explicit BoundedShapes(ExprBuilder& builder) : builder_(builder) {}

  bool IsBounded(ValueId value) const { return lengths_.contains(value); }
  // An int64 scalar for each dimension, which is absent for one whose size is static.
  Exprs LengthsOf(const Expr& x) const;
  // The same for one dimension, with a constant for a static one.
  Expr Length(const Expr& x, int64_t dim) const;
  // `x` as a new value with these lengths.
  Expr WithLengths(Expr x, const Exprs& lengths);
  // The same where only the first dimension is bounded. The length may be absent.
  Expr WithRows(const Expr& x, const Expr& length);
  // Whether each entry along a dimension is data, shaped to broadcast against `x`.
  Expr IsData(const Expr& x, int64_t dim) const;
  // `x` with `value` in the padding of these dimensions, or of all. The result has no lengths.
  Expr Masked(const Expr& x, double value, Ints dims = {}) const;
  // `x` broadcast along a dimension to `length` of `bound`. With no length, the size is the bound.
  // The step fails unless its own length is that or 1.
  Expr BroadcastTo(const Expr& x, int64_t dim, int64_t bound, const Expr& length);
  // Gives the operands of an elementwise op one bound in a dimension, counted from the last.
  void Align(Exprs& operands, int64_t dim, bool broadcasts);
  // `length`, but the step fails unless `excess` is zero. The error shows the name.
  Expr UnlessAbove(const Expr& length, const Expr& excess, const std::string& name);
  // One of two lengths that must be equal. The step fails if they are not.
  Expr Agreed(const Expr& a, const Expr& b);

  // Gives an op's results the lengths of its inputs, by its sharding rule. It refuses an op that
  // would mix data with padding.
  void Propagate(const Op& op);
  // A view of `x` through which an observer sees its true lengths.
  ValueId Marked(ValueId x);

 private:
  void PropagateThroughView(const Op& op);

  ExprBuilder& builder_;
  std::unordered_map<ValueId, Exprs> lengths_;
};

// The places of the true entries of `mask` [..., n] in their order along its last dimension, cut to
// `bound` and padded with zeros, and how many there are.
struct TruePlaces {
  TruePlaces(const Expr& mask, int64_t bound);

  Expr places;
  Expr count;
};

}  // namespace shakedown
