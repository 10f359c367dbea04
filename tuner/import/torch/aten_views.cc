// Lowers the ops whose results share the storage of their input, and those that may.
#include <algorithm>

#include "graph/half_float.h"
#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

Expr ReshapedView(AtenCall& c, const Shape& shape) {
  return c.View({[=](const Expr& x) { return Reshape(x, shape); },
                 [](const Expr& base, const Expr& part) { return Reshape(part, base.shape()); }});
}

// A reshape copies where the strides allow no view, and only a copy turns out contiguous then.
Expr ReshapedViewOrCopy(AtenCall& c, const Expr& result) {
  return c.meta().IsContiguous() && !c.MetaOf(c.first()).IsContiguous()
             ? result
             : ReshapedView(c, result.shape());
}

Expr PermutedView(AtenCall& c, const Ints& order) {
  return c.View(
      {[=](const Expr& x) { return Permute(x, order); },
       [=](const Expr&, const Expr& part) { return Permute(part, InverseOrder(order)); }});
}

Expr TransposedView(AtenCall& c, int64_t a, int64_t b) {
  return c.View({[=](const Expr& x) { return Transpose(x, a, b); },
                 [=](const Expr&, const Expr& part) { return Transpose(part, a, b); }});
}

ViewRule SliceRule(int64_t dim, int64_t start, int64_t end, int64_t step = 1) {
  return {[=](const Expr& x) { return Slice(x, dim, start, end, step); },
          [=](const Expr& base, const Expr& part) {
            return WithSlice(base, part, dim, start, end, step);
          }};
}

ViewRule SelectRule(int64_t dim, int64_t index) {
  return {[=](const Expr& x) { return Select(x, dim, index); },
          [=](const Expr& base, const Expr& part) {
            return WithSlice(base, Unsqueeze(part, base.Dim(dim)), dim, index,
                             index == -1 ? INT64_MAX : index + 1);
          }};
}

Exprs SplitViews(AtenCall& c, const Ints& sizes) {
  const int64_t dim = c.Int("dim", 0);
  Exprs parts = Split(c.Self(), dim, sizes);
  for (int64_t start = 0; const Expr& part : parts) {
    c.View(SliceRule(dim, start, start + part.size(dim)), part);
    start += part.size(dim);
  }
  return parts;
}

int64_t SplitLength(AtenCall& c) {
  constexpr int64_t kLongest = 1 << 24;
  const int64_t length = c.Self().size(c.Int("dim", 0));
  Require(length <= kLongest, "it cannot split a dimension of more than {}", kLongest);
  return length;
}

Exprs SplitEvenly(AtenCall& c, int64_t size) {
  Require(size > 0, "the parts must not be empty");
  Ints sizes(SplitLength(c) / size, size);
  if (SplitLength(c) % size != 0) sizes.push_back(SplitLength(c) % size);
  return SplitViews(c, sizes);
}

Exprs TensorSplit(AtenCall& c) {
  const int64_t length = SplitLength(c);
  if (c.Has("sections")) {
    const int64_t count = c.Sizes("sections", 1)[0];
    Ints sizes(count);
    for (int64_t i = 0; i < count; ++i) sizes[i] = length / count + (i < length % count ? 1 : 0);
    return SplitViews(c, sizes);
  }
  Ints ends = c.IntList("indices");
  ends.push_back(length);
  Exprs parts;
  for (int64_t start = 0; const int64_t end : ends)
    parts.push_back(c.View(SliceRule(c.Int("dim", 0), std::exchange(start, end), end)));
  return parts;
}

Expr SqueezedView(AtenCall& c) {
  const Expr x = c.Self();
  Shape shape = x.shape();
  for (const int64_t dim : c.IntList("dim", MovedOrder(x.rank(), {}, {}))) {
    // The export keeps a dynamic dimension, even where it is now 1.
    if (x.rank() > 0 && x.size(dim) == 1 && c.MetaOf(c.first()).sizes.at(x.Dim(dim)).size == 1)
      shape[x.Dim(dim)] = -1;
  }
  std::erase(shape, -1);
  return ReshapedView(c, shape);
}

ViewRule DiagonalRule(AtenCall& c) {
  const int64_t offset = std::clamp(c.Int("offset", 0), -kMaxElements, kMaxElements);
  const Ints dims = {c.Int("dim1", 0), c.Int("dim2", 1)};
  return {[=](const Expr& x) {
    const Expr matrices = Permute(x, MovedOrder(x.rank(), dims, {-2, -1}));
    const int64_t columns = matrices.size(-1);
    const int64_t count = std::min(matrices.size(-2) + std::min<int64_t>(offset, 0),
                                   columns - std::max<int64_t>(offset, 0));
    Require(count > 0, "the diagonal is empty");
    const int64_t first = offset < 0 ? -offset * columns : offset;
    return Slice(Regroup(matrices, -2, -1, {-1}), -1, first,
                 first + (count - 1) * (columns + 1) + 1, columns + 1);
  }};
}

Expr Unfold(AtenCall& c) {
  const int64_t dim = c.Self().Dim(c.Int("dimension"));
  const int64_t size = c.Int("size");
  const int64_t step = c.Int("step");
  Require(step > 0 && size > 0 && size <= c.Self().size(dim), "the windows do not fit");
  return c.View({[=](const Expr& x) {
    return MoveDim(
        IndexSelect(x, dim,
                    WindowPlaces(x.builder(), (x.size(dim) - size) / step + 1, size, step, 1)),
        dim + 1, -1);
  }});
}

// The strides refer to the input's storage, so that must be just the input's own elements.
Expr AsStrided(AtenCall& c) {
  const TensorMeta& meta = c.MetaOf(c.first());
  const Shape shape = c.IntList("size");
  const Ints strides = c.IntList("stride");
  Ints order = MovedOrder(c.Self().rank(), {}, {});
  Require(meta.strides.size() == order.size() && shape.size() == strides.size(),
          "it needs a stride for each size");
  std::ranges::stable_sort(order, std::greater(), [&](int64_t dim) { return meta.strides[dim]; });
  TensorMeta in_memory;
  for (const int64_t dim : order) {
    in_memory.sizes.push_back(meta.sizes[dim]);
    in_memory.strides.push_back(meta.strides[dim]);
  }
  if (!in_memory.IsContiguous())
    Fail(ErrorType::kUnimplemented,
         "it is not supported on a tensor with gaps between its elements");
  const double offset =
      c.Real("storage_offset", meta.storage_offset) - static_cast<double>(meta.storage_offset);
  Require(offset >= 0, "it reads from before its input");
  return c.View({[=](const Expr& x) {
    Expr places = x.builder().Full({}, offset, DType::kInt64);
    for (size_t i = 0; i < shape.size(); ++i)
      places =
          Unsqueeze(places, -1) + x.builder().Arange(shape[i]) * static_cast<double>(strides[i]);
    return IndexSelect(Reshape(Permute(x, order), {-1}), 0, places);
  }});
}

// A module with fp32 weights casts to half precision on purpose, as fake quantization does. In a
// module with half weights, the casts only restate a precision that is now the strategy's choice.
Expr Converted(AtenCall& c) {
  const DType stored = c.meta().dtype();
  return IsHalfPrecision(stored) && c.rounds_casts() ? Cast(Float(c.Self()), stored) : c.Self();
}

// A conversion that changes nothing gives the tensor itself.
Expr Convert(AtenCall& c) {
  c.Ignore({"other"});
  const TensorMeta& from = c.MetaOf(c.first());
  return !c.Flag("copy") && from.type == c.meta().type && from.strides == c.meta().strides
             ? c.ReturnSelf()
             : Converted(c);
}

Expr ExpandedView(AtenCall& c) {
  const Shape shape = c.Has("other") ? c.Tensor("other").shape() : c.IntList("size");
  c.Ignore({"implicit"});
  return c.View({[=](const Expr& x) { return Expand(x, shape); }});
}

void AddReshapes(AtenLowerings& ops) {
  ops.Add("view _unsafe_view", [](AtenCall& c) {
    if (c.overload() == "dtype")
      Fail(ErrorType::kUnimplemented, "viewing a tensor as another data type is not supported");
    return ReshapedView(c, c.IntList("size"));
  });
  ops.Add("view_as", [](AtenCall& c) { return ReshapedView(c, c.Tensor("other").shape()); });
  ops.Add("reshape",
          [](AtenCall& c) { return ReshapedViewOrCopy(c, Reshape(c.Self(), c.IntList("shape"))); });
  ops.Add("reshape_as", [](AtenCall& c) {
    return ReshapedViewOrCopy(c, Reshape(c.Self(), c.Tensor("other").shape()));
  });
  ops.Add("flatten ravel", [](AtenCall& c) {
    const Expr x = c.Self().rank() == 0 ? Reshape(c.Self(), {1}) : c.Self();
    const Expr flat = Regroup(x, c.Int("start_dim", 0), c.Int("end_dim", -1), {-1});
    return c.op() == "flatten" && flat.rank() == c.Self().rank() ? c.ReturnSelf()
                                                                 : ReshapedViewOrCopy(c, flat);
  });
  ops.Add("unflatten", [](AtenCall& c) {
    return ReshapedView(c,
                        Regroup(c.Self(), c.Int("dim"), c.Int("dim"), c.IntList("sizes")).shape());
  });
  ops.Add("unsqueeze",
          [](AtenCall& c) { return ReshapedView(c, Unsqueeze(c.Self(), c.Int("dim")).shape()); });
  ops.Add("squeeze", SqueezedView);
  ops.Add("atleast_1d",
          [](AtenCall& c) { return c.Self().rank() == 0 ? ReshapedView(c, {1}) : c.ReturnSelf(); });
  ops.Add("expand expand_as broadcast_to", ExpandedView);
  ops.Add("permute", [](AtenCall& c) { return PermutedView(c, c.IntList("dims")); });
  ops.Add("movedim moveaxis", [](AtenCall& c) {
    return PermutedView(c,
                        MovedOrder(c.Self().rank(), c.IntList("source"), c.IntList("destination")));
  });
  ops.Add("numpy_T matrix_H", [](AtenCall& c) {
    Ints order = MovedOrder(c.Self().rank(), {}, {});
    std::ranges::reverse(order);
    return PermutedView(c, order);
  });
  ops.Add("transpose swapdims",
          [](AtenCall& c) { return TransposedView(c, c.Int("dim0"), c.Int("dim1")); });
  ops.Add("swapaxes",
          [](AtenCall& c) { return TransposedView(c, c.Int("axis0"), c.Int("axis1")); });
  ops.Add("t", [](AtenCall& c) { return TransposedView(c, 0, -1); });
  ops.Add("mT mH adjoint", [](AtenCall& c) { return TransposedView(c, -2, -1); });
}

ViewRule SliceRuleOf(AtenCall& c) {
  return SliceRule(c.Int("dim", 0), c.Int("start", 0), c.Int("end", INT64_MAX), c.Int("step", 1));
}

// The functional form of a write to a view.
Expr Scattered(AtenCall& c, const ViewRule& rule) {
  const auto base = std::make_shared<AliasedTensor>(c.Self());
  AliasedTensor(base, rule, rule.view(c.Self())).Write(c.Tensor("src"));
  return base->Read();
}

void AddParts(AtenLowerings& ops) {
  ops.Add("slice", [](AtenCall& c) { return c.View(SliceRuleOf(c)); });
  ops.Add("select", [](AtenCall& c) { return c.View(SelectRule(c.Int("dim"), c.Int("index"))); });
  ops.Add("diagonal", [](AtenCall& c) { return c.View(DiagonalRule(c)); });
  ops.Add("slice_scatter", [](AtenCall& c) { return Scattered(c, SliceRuleOf(c)); });
  ops.Add("select_scatter",
          [](AtenCall& c) { return Scattered(c, SelectRule(c.Int("dim"), c.Int("index"))); });
  ops.Add("diagonal_scatter", [](AtenCall& c) { return Scattered(c, DiagonalRule(c)); });
  ops.Add("narrow", [](AtenCall& c) {
    const int64_t start = NormalizeAxis(c.Int("start"), c.Self().size(c.Int("dim")));
    return c.View(SliceRule(c.Int("dim"), start, start + Elements(Shape{c.Int("length")})));
  });
  ops.Add("split unsafe_split", [](AtenCall& c) {
    return c.IsScalar("split_size") ? SplitEvenly(c, c.Int("split_size"))
                                    : SplitViews(c, c.IntList("split_size"));
  });
  ops.Add("split_with_sizes", [](AtenCall& c) { return SplitViews(c, c.IntList("split_sizes")); });
  ops.Add("chunk unsafe_chunk", [](AtenCall& c) {
    return SplitEvenly(c, CeilDiv(SplitLength(c), std::max<int64_t>(c.Sizes("chunks", 1)[0], 1)));
  });
  ops.Add("tensor_split", TensorSplit);
  ops.Add("unbind", [](AtenCall& c) {
    const int64_t dim = c.Int("dim", 0);
    Exprs parts = Split(c.Self(), dim, Ints(SplitLength(c), 1));
    for (int64_t i = 0; Expr & part : parts)
      part = c.View(SelectRule(dim, i++), Squeeze(part, dim));
    return parts;
  });
  ops.Add("unfold", Unfold);
  ops.Add("as_strided", AsStrided);
}

}  // namespace

void AddViews(AtenLowerings& ops) {
  AddReshapes(ops);
  AddParts(ops);
  ops.Add("alias", [](AtenCall& c) { return ReshapedView(c, c.Self().shape()); });
  ops.Add("positive resolve_conj resolve_neg conj real lift_fresh",
          [](AtenCall& c) { return c.ReturnSelf(); });
  ops.Add("requires_grad", [](AtenCall& c) {
    c.Ignore({"requires_grad"});
    return c.ReturnSelf();
  });
  ops.Add("detach", [](AtenCall& c) { return c.View(ViewRule::Detached()); });
  ops.Add("to type_as contiguous", Convert);
  ops.Add("_to_copy", Converted);
  ops.Add("clone lift_fresh_copy", [](AtenCall& c) { return c.Self(); });
}

}  // namespace shakedown::aten
