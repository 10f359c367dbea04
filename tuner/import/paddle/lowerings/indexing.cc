// Lowers the ops that read or write elements by index or by slice.

#include <algorithm>
#include <map>
#include <set>

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

// Writes rows of `values` to the rows of `x` that `index` lists. Its padding writes to a spare row.
Expr PutRows(PaddleCall& c, const Expr& x, const Expr& index, const Expr& length,
             const Expr& values, const char* reduce) {
  if (!length) return PutAt(x, 0, index, values, reduce);
  const int64_t count =
      values.rank() == 0 ? index.size(0) : std::min(index.size(0), values.size(0));
  const Expr rows = Where(c.builder().Arange(count) < length, Slice(index, 0, 0, count),
                          static_cast<double>(x.size(0)));
  return Slice(PutAt(Pad(x, 0, 0, 1), 0, rows,
                     values.rank() == 0 ? values : Slice(values, 0, 0, count), reduce),
               0, 0, -1);
}

// Without `overwrite`, a listed row becomes the sum of its updates.
Expr ScatterRows(PaddleCall& c) {
  const Expr x = c.In();
  const Expr ids = c.In("Ids");
  const Expr length = ids.rank() > 0 ? c.bounds().LengthsOf(ids)[0] : Expr();
  const Expr index = Reshape(ids, {-1});
  const bool overwrites = c.Flag("overwrite", true);
  const Expr start = overwrites ? x : PutRows(c, x, index, length, NumberFor(x, 0), "assign");
  return c.bounds().WithLengths(
      PutRows(c, start, index, length, c.In("Updates"), overwrites ? "assign" : "add"),
      c.bounds().LengthsOf(x));
}

// x[lists] = values, or += if it `adds`.
Expr PutAtCoordinates(PaddleCall& c, const Expr& x, const Exprs& lists, const Expr& length,
                      const Expr& values, bool adds) {
  if (!c.HasBoundedInput())
    return CallAten("index_put",
                    {{"self", x}, {"indices", lists}, {"values", values}, {"accumulate", adds}});
  const auto is_list = [](const Expr& list) { return list.rank() == 1 && IsIndex(list.dtype()); };
  if (!length || c.bounds().IsBounded(x.id()) || !std::ranges::all_of(lists, is_list))
    Fail(ErrorType::kUnimplemented, "only the number of its indices may depend on the data");
  const int64_t count = std::ranges::min(lists, {}, &Expr::elements).elements();
  Expr rows = NumberFor(lists[0], 0);
  for (int dim = 0; const Expr& list : lists) {
    const Expr size = NumberFor(list, static_cast<double>(x.size(dim++)));
    const Expr own = Slice(list, 0, 0, count);
    rows = rows * size + Where(own < 0, own + size, own);
  }
  const Expr flat = Regroup(x, 0, std::ssize(lists) - 1, {-1});
  const Expr all =
      c.bounds().IsBounded(values.id()) ? values : Expand(values, flat.ShapeWith(0, count));
  return Reshape(PutRows(c, flat, rows, length, all, adds ? "add" : "assign"), x.shape());
}

Expr AddAtCoordinates(PaddleCall& c) {
  const Expr index = c.In("Index");
  Exprs lists;
  for (int64_t i = 0; i < index.size(-1); ++i) lists.push_back(Select(index, -1, i));
  return PutAtCoordinates(c, c.In(), lists, c.bounds().LengthsOf(index)[0], c.In("Updates"), true);
}

Expr PutAtIndices(PaddleCall& c) {
  const Exprs lists = c.List("indices");
  const Expr length = lists[0].rank() == 1 ? c.bounds().LengthsOf(lists[0])[0] : Expr();
  return PutAtCoordinates(c, c.In("x"), lists, length, c.In("value"), c.Flag("accumulate"));
}

// The indices of x[start:end:step] along one dimension.
Expr SlicePlaces(PaddleCall& c, int64_t size, const ListEntry& start, const ListEntry& end,
                 int64_t step, bool is_one) {
  if (is_one) return Reshape(start.value, {1});
  Require(step != 0, "a step must not be 0");
  const int64_t lowest = step > 0 ? 0 : -1;
  const auto place = [&](int64_t index) {
    return std::clamp(index < 0 ? index + size : index, lowest, lowest + size);
  };
  const int64_t first = place(start.most.value());
  const int64_t length =
      step > 0 ? place(end.most.value()) - first : first - place(end.most.value());
  if (length <= 0) return {};
  step = std::clamp(step, -size, size);
  return Affine(c.builder().Arange(CeilDiv(length, std::abs(step))), static_cast<double>(step),
                static_cast<double>(first));
}

Expr WrittenValues(PaddleCall& c, DType dtype) {
  if (c.Has("ValueTensor")) return Cast(c.In("ValueTensor"), dtype);
  Shape shape = c.IntList("shape");
  if (shape.empty()) shape = {1};
  return c.Plain("assign_value", {}, {{"shape", shape}, {"dtype", Code(dtype)}})[0];
}

struct WrittenSlice {
  ListEntry start;
  ListEntry end;
  int64_t step = 1;
};

// x[slices] = values where the data decides a size or a slice. The values are moved to their places
// in a tensor of x's shape, and a mask chooses between the two.
Expr SetByMask(PaddleCall& c, const std::map<int, WrittenSlice>& slices,
               const std::set<int>& dropped) {
  BoundedShapes& bounds = c.bounds();
  const Expr x = c.In("Input");
  Expr values = WrittenValues(c, x.dtype());
  Exprs lengths = bounds.LengthsOf(c.Has("ValueTensor") ? c.In("ValueTensor") : values);
  for (int dim = x.rank() - 1, after = 0; dim >= 0 && values.rank() < x.rank(); --dim, ++after) {
    if (!dropped.contains(dim) && after < values.rank()) continue;
    lengths.insert(lengths.end() - after, Expr());
    values = Unsqueeze(values, values.rank() - after);
  }
  Require(values.rank() == x.rank(), "the values have too many dimensions");
  Expr is_written = c.builder().Full({}, 1, DType::kBool);
  for (int dim = 0; dim < x.rank(); ++dim) {
    Expr places = c.builder().Arange(x.size(dim));
    Expr count = bounds.Length(x, dim);
    if (const auto slice = slices.find(dim); slice != slices.end()) {
      const Expr first = slice->second.start.PlaceIn(count);
      const Expr span = dropped.contains(dim)
                            ? NumberFor(first, 1)
                            : AtLeast(slice->second.end.PlaceIn(count) - first, 0);
      const Expr step =
          NumberFor(first, static_cast<double>(std::min(slice->second.step, x.size(dim))));
      const Expr offsets = AtLeast(places - first, 0);
      const Expr is_inside =
          (places - first >= 0) & (offsets < span) & Equal(Remainder(offsets, step), 0);
      is_written = is_written & Along(is_inside, dim, x.rank());
      places = Combine("elementwise_floordiv", offsets, step);
      count = Combine("elementwise_floordiv", span + step - 1, step);
    }
    if (values.size(dim) == 1) continue;
    values = bounds.BroadcastTo(bounds.WithLengths(values, lengths), dim, x.size(dim), count);
    values = IndexSelect(values, dim, places);
    lengths[dim] = {};
  }
  return bounds.WithLengths(Where(is_written, values, x), bounds.LengthsOf(x));
}

// x[slices] = values. It reads the nested slices, and writes each back into the one around it.
Expr SetValue(PaddleCall& c) {
  const Ints axes = c.IntList("axes");
  const std::vector<ListEntry> starts = c.Entries("starts");
  const std::vector<ListEntry> ends = c.Entries("ends");
  Ints steps = c.IntList("steps");
  if (steps.empty()) steps.resize(axes.size(), 1);
  Require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "axes, starts, ends and steps must be equally long");
  Exprs nested = {c.In("Input")};
  std::set<int> dropped;
  for (const int64_t axis : c.IntList("decrease_axes")) dropped.insert(nested[0].Dim(axis));
  std::map<int, WrittenSlice> slices;
  bool varies = c.HasBoundedInput();
  for (size_t i = 0; i < axes.size(); ++i) {
    const int dim = nested[0].Dim(axes[i]);
    slices[dim] = {starts[i], ends[i], steps[i]};
    varies |= !dropped.contains(dim) && !(starts[i].is_exact && ends[i].is_exact);
  }
  if (varies) {
    if (std::ranges::any_of(steps, [](int64_t step) { return step < 1; }) ||
        !c.IntList("none_axes").empty())
      Fail(ErrorType::kUnimplemented,
           "a negative step or a new axis is not supported where a size or a slice depends on the "
           "data");
    return SetByMask(c, slices, dropped);
  }
  Expr values = WrittenValues(c, nested[0].dtype());
  Exprs places;
  for (size_t i = 0; i < axes.size(); ++i) {
    places.push_back(SlicePlaces(c, nested[0].size(axes[i]), starts[i], ends[i], steps[i],
                                 dropped.contains(nested[0].Dim(axes[i]))));
    if (!places.back()) return nested[0];
    nested.push_back(IndexSelect(nested.back(), axes[i], places.back()));
  }
  const Shape whole = nested.back().shape();
  Shape seen;
  for (int dim = 0; dim < std::ssize(whole); ++dim) {
    if (!dropped.contains(dim)) seen.push_back(whole[dim]);
  }
  if (values.elements() != Elements(whole)) {
    for (const int64_t axis : c.IntList("none_axes"))
      seen.insert(seen.begin() + std::clamp<int64_t>(axis, 0, std::ssize(seen)), 1);
    while (values.rank() > std::ssize(seen)) values = Squeeze(values, 0);
    values = Expand(values, seen);
  }
  values = Reshape(values, whole);
  for (auto i = std::ssize(axes) - 1; i >= 0; --i)
    values = PutAt(nested[i], axes[i], places[i], values, "assign");
  return values;
}

// Gradient merge clears its sums with the other form, which an import rule keeps as one fill.
bool SetsPartOrTensor(const PaddleCall& c) {
  return !c.IntList("axes").empty() || c.Has("ValueTensor") || c.RealList("values").size() != 1;
}

}  // namespace

void AddIndexingLowerings(PaddleLowerings& ops) {
  ops.Add("scatter", PaddleLowering{PaddleLowerings::Giving(ScatterRows), {}, true});
  ops.Add("scatter_nd_add", PaddleLowering{PaddleLowerings::Giving(AddAtCoordinates), {}, true});
  ops.Add("set_value", PaddleLowering{PaddleLowerings::Giving(SetValue), SetsPartOrTensor, true});
  ops.Add("index_sample", [](PaddleCall& c) { return Gather(c.In(), 1, c.In("Index")); });
  ops.Add("index_add", [](PaddleCall& c) {
    return PutAt(c.In(), c.Int("axis", 0), c.In("Index"), c.In("AddValue"), "add");
  });
  ops.Add("index_put", PaddleLowering{PaddleLowerings::Giving(PutAtIndices, "out"), {}, true});
  ops.Add("masked_fill", [](PaddleCall& c) {
    return Where(c.In("Mask"), Cast(c.In("Value"), c.In().dtype()), c.In());
  });
}

}  // namespace shakedown
