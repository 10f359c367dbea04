#include "tuner/import/expr/expr_shapes.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/common/broadcast.h"

namespace shakedown {
namespace {

Expr FirstInput(const Expr& x, const Op& op) { return {x.builder(), op.inputs[0][0]}; }

Expr EmptyLike(const Expr& x, Shape shape) {
  return {x.builder(), TensorType{x.dtype(), std::move(shape)}};
}

int64_t SliceBound(int64_t index, int64_t size) {
  return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
}

Expr Slicing(const Expr& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  Attributes bounds = {{"axes", Ints{x.Dim(dim)}}, {"starts", Ints{start}}, {"ends", Ints{end}}};
  if (step != 1) bounds["strides"] = Ints{step};
  return x.builder().Emit(step == 1 ? "slice" : "strided_slice", {{"Input", x.id()}}, bounds);
}

}  // namespace

Expr Reshape(const Expr& x, Shape shape) {
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = x.elements() / std::max<int64_t>(Elements(shape), 1);
  }
  Require(Elements(shape) == x.elements(), "{} cannot be reshaped to {}", ToString(x.shape()),
          ToString(shape));
  if (x.is_empty()) return EmptyLike(x, shape);
  if (shape == x.shape()) return x;
  if (const auto earlier = x.builder().Producer(x, "reshape2"))
    return Reshape(FirstInput(x, *earlier), shape);
  return Apply("reshape2", x, {{"shape", shape}});
}

Expr Unsqueeze(const Expr& x, int64_t dim) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + NormalizeAxis(dim, x.rank() + 1), 1);
  return Reshape(x, shape);
}

Expr Squeeze(const Expr& x, int64_t dim) { return Regroup(x, dim, dim, {}); }

Expr Regroup(const Expr& x, int64_t first, int64_t last, const Shape& sizes) {
  Shape shape(x.shape().begin(), x.shape().begin() + x.Dim(first));
  shape.insert(shape.end(), sizes.begin(), sizes.end());
  shape.insert(shape.end(), x.shape().begin() + x.Dim(last) + 1, x.shape().end());
  return Reshape(x, shape);
}

Expr Along(const Expr& vector, int dim, int rank) {
  Shape shape(rank, 1);
  shape[NormalizeAxis(dim, rank)] = -1;
  return Reshape(vector, shape);
}

Expr Unmerged(const Expr& x) {
  const std::optional<Op> reshape = x.builder().Producer(x, "reshape2");
  if (!reshape || x.rank() != 2) return x;
  const Expr source = FirstInput(x, *reshape);
  for (int first = source.rank() - 1; first >= 2; --first) {
    if (Elements(source.shape(), first, source.rank()) == x.size(1))
      return Regroup(source, first, -1, {x.size(1)});
  }
  return x;
}

Expr Permute(const Expr& x, const Ints& order) {
  Require(std::ssize(order) == x.rank(), "{} does not permute {}", ToString(order),
          ToString(x.shape()));
  Ints axes;
  Shape shape;
  for (const int64_t dim : order) {
    axes.push_back(x.Dim(dim));
    shape.push_back(x.size(dim));
  }
  if (x.is_empty()) return EmptyLike(x, shape);
  if (std::ranges::adjacent_find(axes, std::greater_equal()) == axes.end()) return x;
  const std::optional<Op> earlier = x.builder().Producer(x, "transpose2");
  if (!earlier) return Apply("transpose2", x, {{"axis", axes}});
  for (int64_t& axis : axes) axis = AttributeView(earlier->attributes).IntList("axis")[axis];
  return Permute(FirstInput(x, *earlier), axes);
}

Expr Transpose(const Expr& x, int64_t a, int64_t b) {
  if (x.rank() == 0) return x;
  Ints order = MovedOrder(x.rank(), {}, {});
  std::swap(order[x.Dim(a)], order[x.Dim(b)]);
  return Permute(x, order);
}

Ints MovedOrder(int rank, const Ints& from, const Ints& to) {
  Require(from.size() == to.size(), "it needs a destination for each dimension");
  Ints order(rank, -1);
  for (size_t i = 0; i < from.size(); ++i)
    order[NormalizeAxis(to[i], rank)] = NormalizeAxis(from[i], rank);
  for (int dim = 0; dim < rank; ++dim) {
    const auto free = std::ranges::find(order, -1);
    if (free != order.end() && std::ranges::count(order, dim) == 0) *free = dim;
  }
  return order;
}

Ints InverseOrder(const Ints& order) {
  Ints inverse(order.size());
  for (int i = 0; i < std::ssize(order); ++i)
    inverse[NormalizeAxis(order[i], std::ssize(order))] = i;
  return inverse;
}

Shape Broadcast(const Shape& a, const Shape& b) {
  const auto rank = static_cast<int>(std::max(a.size(), b.size()));
  return BroadcastShapes(PadShape(a, rank), PadShape(b, rank));
}

Expr Expand(const Expr& x, Shape shape) {
  Require(std::ssize(shape) >= x.rank(), "{} does not expand to {}", ToString(x.shape()),
          ToString(shape));
  const Shape from = PadShape(x.shape(), static_cast<int>(shape.size()));
  for (size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == -1) shape[i] = from[i];
  }
  return shape == from ? Reshape(x, shape) : Apply("expand_v2", x, {{"shape", shape}});
}

Expr Slice(const Expr& x, int64_t dim, int64_t start, int64_t end, int64_t step) {
  Require(step > 0, "a slice's step must be positive");
  start = SliceBound(start, x.size(dim));
  end = SliceBound(end, x.size(dim));
  if (end <= start) return EmptyLike(x, x.ShapeWith(dim, 0));
  return end - start == x.size(dim) && step == 1 ? x : Slicing(x, dim, start, end, step);
}

Expr Select(const Expr& x, int64_t dim, int64_t index) {
  Require(index >= -x.size(dim) && index < x.size(dim), "index {} is outside a dimension of {}",
          index, x.size(dim));
  index = SliceBound(index, x.size(dim));
  return Squeeze(Slice(x, dim, index, index + 1), dim);
}

Expr WithSlice(const Expr& x, const Expr& part, int64_t dim, int64_t start, int64_t end,
               int64_t step) {
  if (part.is_empty()) return x;
  if (step == 1)
    return Cat({Slice(x, dim, 0, start), Cast(part, x.dtype()), Slice(x, dim, end, INT64_MAX)},
               dim);
  return PutAt(x, dim, Slice(x.builder().Arange(x.size(dim)), 0, start, end, step), part, "assign");
}

Expr Flip(const Expr& x, int64_t dim) { return Slicing(x, dim, x.size(dim) - 1, -1, -1); }

Exprs Split(const Expr& x, int64_t dim, const Ints& sizes) {
  Ints sections = sizes;
  std::erase(sections, 0);
  const Exprs pieces = sections.size() == 1 && sections[0] == x.size(dim)
                           ? Exprs{x}
                           : x.builder().EmitAll("split", {{"X", x.id()}},
                                                 {{"axis", x.Dim(dim)}, {"sections", sections}});
  Exprs parts;
  for (size_t i = 0; const int64_t size : sizes)
    parts.push_back(size == 0 ? EmptyLike(x, x.ShapeWith(dim, 0)) : pieces.at(i++));
  return parts;
}

Expr Cat(Exprs parts, int64_t dim) {
  std::erase_if(parts, [](const Expr& part) { return part.is_empty(); });
  Require(!parts.empty(), "there is nothing to concatenate");
  if (parts.size() == 1) return parts[0];
  Values ids;
  for (const Expr& part : parts) ids.push_back(part.id());
  return parts[0].builder().Emit("concat", {{"X", ids}}, {{"axis", parts[0].Dim(dim)}});
}

Expr Pad(const Expr& x, int64_t dim, int64_t before, int64_t after, double value) {
  Require(std::max(before, after) < kMaxElements && std::min(before, after) > -kMaxElements,
          "the padding is too large");
  Expr padded = x;
  if (before > 0 || after > 0) {
    Ints paddings(2 * x.shape().size());
    paddings[size_t{2} * x.Dim(dim)] = std::max<int64_t>(before, 0);
    paddings[size_t{2} * x.Dim(dim) + 1] = std::max<int64_t>(after, 0);
    padded = Apply("pad", x, {{"paddings", paddings}, {"pad_value", value}});
  }
  return Slice(padded, dim, std::max<int64_t>(-before, 0), after < 0 ? after : INT64_MAX);
}

Expr IndexSelect(const Expr& x, int64_t dim, const Expr& index) {
  const Expr picked = x.builder().Emit(
      "index_select", {{"X", x.id()}, {"Index", Reshape(index, {-1}).id()}}, {{"dim", x.Dim(dim)}});
  return Regroup(picked, dim, dim, index.shape());
}

Expr Gather(const Expr& x, int64_t dim, const Expr& index) {
  return x.builder().Emit("take_along_axis",
                          {{"Input", x.id()}, {"Index", Expand(index, x.ShapeWith(dim, -1)).id()}},
                          {{"Axis", x.Dim(dim)}});
}

Expr Scatter(const Expr& x, int64_t dim, const Expr& index, const Expr& values,
             const char* reduce) {
  const Expr places = Expand(index, x.ShapeWith(dim, -1));
  return x.builder().Emit("put_along_axis",
                          {{"Input", x.id()},
                           {"Index", places.id()},
                           {"Value", Expand(Cast(values, x.dtype()), places.shape()).id()}},
                          {{"Axis", x.Dim(dim)}, {"Reduce", reduce}});
}

Expr PutAt(const Expr& x, int64_t dim, const Expr& index, const Expr& values, const char* reduce) {
  return Scatter(x, dim, Along(index, x.Dim(dim), x.rank()),
                 values.rank() == 0 ? values : Reshape(values, x.ShapeWith(dim, index.elements())),
                 reduce);
}

Expr WindowPlaces(ExprBuilder& builder, int64_t count, int64_t size, int64_t stride,
                  int64_t dilation) {
  return Unsqueeze(builder.Arange(count) * static_cast<double>(stride), 1) +
         builder.Arange(size) * static_cast<double>(dilation);
}

Expr Reduce(std::string_view op, const Expr& x, const Ints& dims, bool keep) {
  if (x.is_empty() && op == "reduce_sum" && dims.empty() && !keep)
    return x.builder().Full({}, 0, x.dtype());
  return Apply(op, x, {{"dim", dims}, {"keep_dim", keep}, {"reduce_all", dims.empty()}});
}

Expr Extreme(const Expr& x, bool largest, const Ints& dims, bool keep) {
  Expr extreme = Reduce(largest ? "reduce_max" : "reduce_min", x + 0, dims, keep);
  if (!x.builder().RequiresGrad(x)) return extreme;
  const Expr ties = Equal(x, Reduce(largest ? "reduce_max" : "reduce_min", Detach(x), dims, true));
  return WithGradientOf(
      extreme, Sum(Where(ties, x, 0), dims, keep) / AtLeast(Sum(Float(ties), dims, keep), 1));
}

Expr ArgExtreme(const Expr& x, bool largest, int64_t dim) {
  return Apply(largest ? "arg_max" : "arg_min", x + 0, {{"axis", x.Dim(dim)}, {"keepdims", true}});
}

Expr VectorNorm(const Expr& x, double order, const Ints& dims, bool keep) {
  if (order == 0) return Sum(Float(Bool(x)), dims, keep);
  if (std::isinf(order)) return Extreme(Abs(x), order > 0, dims, keep);
  if (order == 1) return Sum(Abs(x), dims, keep);
  const auto safe_power = [](const Expr& base, double exponent) {
    if (exponent >= 1 || exponent < 0) return Pow(base, exponent);
    const Expr is_zero = Float(base <= 0);
    return Pow(base + is_zero, exponent) * (1 - is_zero);
  };
  return safe_power(Sum(safe_power(order == 2 ? x : Abs(x), order), dims, keep), 1 / order);
}

Expr Cumsum(const Expr& x, int64_t dim) { return Apply("cumsum", x + 0, {{"axis", dim}}); }

Expr Matmul(const Expr& x, const Expr& y) {
  if (x.rank() > 0 && y.rank() == 2) return Linear(x, Transpose(y, 0, 1), {});
  return x.builder().Emit("matmul_v2", {{"X", Float(x).id()}, {"Y", Float(y).id()}});
}

// The weight's gradient flattens the rows, which keeps them sharded only if the batch comes first.
// It does not in nn.MultiheadAttention.
Expr Linear(const Expr& x, const Expr& weight, const Expr& bias) {
  if (bias && (weight.rank() != 2 || bias.rank() > 1)) return Linear(x, weight, {}) + bias;
  if (weight.rank() != 2) return Matmul(x, weight);
  const Expr rows = Unmerged(Float(x));
  const int found = x.builder().BatchDim(rows);
  const int batch = found > 0 && found < rows.rank() - 1 ? found : 0;
  const bool transposed = !x.builder().Producer(weight, "transpose2");
  Expr result = x.builder().Emit("matmul_v2",
                                 {{"X", MoveDim(rows, batch, 0).id()},
                                  {"Y", Float(transposed ? weight : Transpose(weight, 0, 1)).id()}},
                                 {{"trans_y", transposed}});
  if (bias) result = result + bias;
  return Reshape(MoveDim(result, 0, batch), x.ShapeWith(-1, weight.size(0)));
}

Expr Dropout(const Expr& x, double chance) {
  if (chance == 0) return x;
  return Apply("dropout", x,
               {{"dropout_prob", static_cast<float>(chance)},
                {"dropout_implementation", "upscale_in_train"}});
}

}  // namespace shakedown
