// Lets a lowering be written as PyTorch code would be. An Expr is a value of the program that is
// being built, and each operator or function on one appends ops. Operands broadcast, and are
// promoted from bool through the integers to fp32.

#pragma once

#include "graph/builder.h"
#include "runtime/kernel.h"

namespace shakedown {

class ExprBuilder;

class Expr {
 public:
  Expr() = default;
  Expr(ExprBuilder& builder, ValueId id);
  // A tensor with no elements, which the IR cannot hold.
  Expr(ExprBuilder& builder, TensorType type) : builder_(&builder), type_(std::move(type)) {}

  // False for an optional argument that was left out.
  explicit operator bool() const { return builder_ != nullptr; }
  ExprBuilder& builder() const;
  ValueId id() const;
  bool is_empty() const { return id_ == kNoValue; }
  const Shape& shape() const { return type_.shape; }
  DType dtype() const { return type_.dtype; }
  bool is_float() const { return IsFloat(type_.dtype); }
  int rank() const { return type_.rank(); }
  int64_t elements() const { return type_.elements(); }
  // Dimensions may count from the end, here and below.
  int Dim(int64_t dim) const { return NormalizeAxis(dim, rank()); }
  int64_t size(int64_t dim) const { return shape()[Dim(dim)]; }
  // The shape with another size in one place.
  Shape ShapeWith(int64_t dim, int64_t size) const;

 private:
  ExprBuilder* builder_ = nullptr;
  ValueId id_ = kNoValue;
  TensorType type_;
};
using Exprs = std::vector<Expr>;

// The elements of a value that depends on no input, variable or random draw. Empty if computing it
// would take more than a few million elements.
std::optional<HostTensor> Evaluate(const Program& program, ValueId value,
                                   const KernelRegistry& kernels);

class ExprBuilder {
 public:
  explicit ExprBuilder(Builder& builder) : builder_(builder) {}

  Builder& raw() { return builder_; }
  Expr Emit(std::string_view op, const Arguments& inputs, const Attributes& attributes = {});
  // The same, giving all outputs.
  Exprs EmitAll(std::string_view op, const Arguments& inputs, const Attributes& attributes = {});

  Expr Full(const Shape& shape, double value, DType dtype);
  Expr Arange(int64_t count);
  Expr Indices(const Ints& numbers, const Shape& shape);
  Expr Floats(const Reals& numbers, const Shape& shape);

  // From here on, no function looks through an earlier op to its inputs.
  void Seal() { sealed_ops_ = builder_.program().ops.size(); }
  // A copy of the op that gave `x`, if it has this name.
  std::optional<Op> Producer(const Expr& x, std::string_view op);
  // Whether it depends on an input, a variable or a random draw.
  bool Varies(const Expr& x) { return FactsOf(x).varies; }
  bool RequiresGrad(const Expr& x) { return FactsOf(x).requires_grad; }
  // The dimension that the first one of the inputs has become; -1 for none.
  int BatchDim(const Expr& x) { return FactsOf(x).batch_dim; }
  std::optional<HostTensor> Known(const Expr& x);

 private:
  struct Facts {
    int producer = -1;
    bool varies = true;
    bool requires_grad = false;
    int batch_dim = -1;
  };

  Facts FactsOf(const Expr& x);
  void FollowBatchDim(const OpView& op);

  Builder& builder_;
  std::vector<Facts> facts_;
  size_t examined_ops_ = 0;
  size_t sealed_ops_ = 0;
  std::optional<KernelRegistry> kernels_;
};

// An op of ours that takes X, or X and Y.
Expr Apply(std::string_view op, const Expr& x, const Attributes& attributes = {});
Expr Combine(std::string_view op, const Expr& x, const Expr& y);

Expr Cast(const Expr& x, DType dtype);
inline Expr Float(const Expr& x) { return Cast(x, DType::kFloat32); }
inline Expr Bool(const Expr& x) { return Cast(x, DType::kBool); }
// A number with no dimensions, in the type that it and `x` promote to.
Expr NumberFor(const Expr& x, double number);
Expr FullLike(const Expr& x, double value);

Expr Detach(const Expr& x);
// The numbers of `value` with the gradient of `proxy`, wherever that is finite.
Expr WithGradientOf(const Expr& value, const Expr& proxy);

Expr Affine(const Expr& x, double scale, double bias);
inline Expr operator+(const Expr& x, const Expr& y) { return Combine("elementwise_add", x, y); }
inline Expr operator-(const Expr& x, const Expr& y) { return Combine("elementwise_sub", x, y); }
inline Expr operator*(const Expr& x, const Expr& y) { return Combine("elementwise_mul", x, y); }
inline Expr operator/(const Expr& x, const Expr& y) {
  return Combine("elementwise_div", Float(x), y);
}
inline Expr operator-(const Expr& x) { return Affine(x, -1, 0); }
inline Expr operator+(const Expr& x, double y) { return Affine(x, 1, y); }
inline Expr operator-(const Expr& x, double y) { return Affine(x, 1, -y); }
inline Expr operator-(double x, const Expr& y) { return Affine(y, -1, x); }
inline Expr operator*(const Expr& x, double y) { return Affine(x, y, 0); }
inline Expr operator/(const Expr& x, double y) { return x / NumberFor(Float(x), y); }
inline Expr operator<(const Expr& x, const Expr& y) { return Combine("less_than", x, y); }
inline Expr operator<=(const Expr& x, const Expr& y) { return Combine("less_equal", x, y); }
inline Expr operator>(const Expr& x, const Expr& y) { return Combine("greater_than", x, y); }
inline Expr operator>=(const Expr& x, const Expr& y) { return Combine("greater_equal", x, y); }
inline Expr operator<(const Expr& x, double y) { return x < NumberFor(x, y); }
inline Expr operator<=(const Expr& x, double y) { return x <= NumberFor(x, y); }
inline Expr operator>(const Expr& x, double y) { return x > NumberFor(x, y); }
inline Expr operator>=(const Expr& x, double y) { return x >= NumberFor(x, y); }
inline Expr operator&(const Expr& x, const Expr& y) {
  return Combine("logical_and", Bool(x), Bool(y));
}
inline Expr operator|(const Expr& x, const Expr& y) {
  return Combine("logical_or", Bool(x), Bool(y));
}
inline Expr operator~(const Expr& x) { return Apply("logical_not", Bool(x)); }
Expr Equal(const Expr& x, const Expr& y);
inline Expr Equal(const Expr& x, double y) { return Equal(x, NumberFor(x, y)); }

Expr Where(const Expr& condition, const Expr& x, const Expr& y);
inline Expr Where(const Expr& condition, const Expr& x, double y) {
  return Where(condition, x, NumberFor(x, y));
}
inline Expr Where(const Expr& condition, double x, const Expr& y) {
  return Where(condition, NumberFor(y, x), y);
}
// At the bound itself, the gradient goes to `x`.
inline Expr AtLeast(const Expr& x, const Expr& bound) {
  return Combine("elementwise_max", bound, x);
}
inline Expr AtMost(const Expr& x, const Expr& bound) {
  return Combine("elementwise_min", bound, x);
}
inline Expr AtLeast(const Expr& x, double bound) { return AtLeast(x, NumberFor(x, bound)); }
inline Expr AtMost(const Expr& x, double bound) { return AtMost(x, NumberFor(x, bound)); }
// Where the two are equal, each gets half of the gradient.
Expr ExtremeOfTwo(const Expr& x, const Expr& y, bool larger);
Expr Abs(const Expr& x);
inline Expr Exp(const Expr& x) { return Apply("exp", Float(x)); }
Expr Log(const Expr& x);
inline Expr Sqrt(const Expr& x) { return Apply("sqrt", Float(x)); }
inline Expr Sigmoid(const Expr& x) { return Apply("sigmoid", Float(x)); }
inline Expr Tanh(const Expr& x) { return Apply("tanh", Float(x)); }
inline Expr Floor(const Expr& x) { return x.is_float() ? Apply("floor", x) : x; }
Expr Pow(const Expr& x, double exponent);
// Ties go to the even number.
Expr Round(const Expr& x);
// With the sign of the divisor.
Expr Remainder(const Expr& x, const Expr& y);
Expr LogSigmoid(const Expr& x);
// x * log(y), and 0 where x is.
Expr XLogY(const Expr& x, const Expr& y);

}  // namespace shakedown
