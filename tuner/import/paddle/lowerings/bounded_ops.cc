// Lowers the ops that make or read a size which depends on the data, and those that would mix a
// tensor's padding with its data. Other ops pass lengths on by their sharding rules.

#include <algorithm>
#include <cmath>
#include <set>

#include "ops/common/convert.h"
#include "tuner/import/paddle/lowerings/lowerings.h"

namespace shakedown {
namespace {

bool HasBoundedInput(const PaddleCall& c) { return c.HasBoundedInput(); }
bool IsDynamic(const PaddleCall& c) { return c.HasBoundedInput() || c.HasVaryingAttribute(); }

// The bounds and the lengths of a shape. An exact -1 stays as it is.
std::pair<Shape, Exprs> BoundedShape(const PaddleCall& c, const std::string& attribute) {
  Shape bounds;
  Exprs lengths;
  for (ListEntry& size : c.Entries(attribute)) {
    const bool is_static = size.is_exact && size.most != 0;
    bounds.push_back(is_static ? size.most.value() : c.BoundOf(size));
    lengths.push_back(is_static ? Expr() : size.value);
  }
  return {bounds, lengths};
}

Expr ShapeOf(PaddleCall& c) {
  const Expr x = c.In("Input");
  Exprs sizes;
  ValueRange range;
  for (int dim = 0; dim < x.rank(); ++dim) {
    sizes.push_back(Reshape(c.bounds().Length(x, dim), {1}));
    range.high.push_back(static_cast<double>(x.size(dim)));
    range.low.push_back(c.bounds().LengthsOf(x)[dim] ? 0 : range.high.back());
  }
  Expr result = Cast(Cat(sizes, 0), c.op() == "shape" ? DType::kInt32 : DType::kInt64);
  if (c.op() == "size") {
    result = Reduce("reduce_prod", result, {}, false);
    range = {{0}, {static_cast<double>(x.elements())}};
  }
  c.known().SetRange(result.id(), range);
  return result;
}

Expr FillBounded(PaddleCall& c) {
  const auto [bounds, lengths] = BoundedShape(c, "shape");
  const Expr filled = c.Varies("value")
                          ? Expand(c.Number("value", 0, DTypeOfCode(c.Int("dtype"))), bounds)
                          : c.Plain("fill_constant", {}, {{"shape", bounds}})[0];
  return c.bounds().WithLengths(filled, lengths);
}

Expr RangeBounded(PaddleCall& c) {
  if (c.Varies("start") || c.Varies("step") || c.Real("step") != 1)
    Fail(ErrorType::kUnimplemented,
         "only the end of a range with a step of 1 may depend on the data");
  const DType dtype = c.TypeOfAttribute("end");
  const double start = c.Real("start");
  ListEntry end = c.Entries("end").at(0);
  // A real end is rounded down in the entry and in its bound.
  const double most = static_cast<double>(c.BoundOf(end)) + (IsFloat(dtype) ? 1 : 0);
  const Expr distance = IsFloat(dtype)
                            ? AtMost(c.Number("end", 0, dtype), Cast(end.value + 1, dtype)) - start
                            : end.value - start;
  const auto bound = std::max<int64_t>(ConvertNumber<int64_t>(std::ceil(most - start)), 1);
  return c.bounds().WithRows(Cast(c.builder().Arange(bound), dtype) + start,
                             AtLeast(IsFloat(dtype) ? Apply("ceil", distance) : distance, 0));
}

Expr ExpandBounded(PaddleCall& c) {
  const bool tiles = c.op() == "tile";
  Expr x = c.In();
  auto [bounds, lengths] = c.Has("Y")
                               ? std::pair(c.In("Y").shape(), c.bounds().LengthsOf(c.In("Y")))
                               : BoundedShape(c, tiles                   ? "repeat_times"
                                                 : c.op() == "expand_v2" ? "shape"
                                                                         : "target_shape");
  for (; std::ssize(bounds) < x.rank(); bounds.insert(bounds.begin(), 1))
    lengths.insert(lengths.begin(), Expr());
  const Exprs own = c.bounds().LengthsOf(x);
  for (int dim = 0, to = static_cast<int>(bounds.size()) - x.rank(); dim < x.rank(); ++dim, ++to) {
    if (x.size(dim) == 1) continue;
    if (tiles && (lengths[to] || (own[dim] && bounds[to] != 1)))
      Fail(ErrorType::kUnimplemented,
           "dimension {} cannot be tiled by or with a size that depends on the data", dim);
    if (own[dim] && !tiles && bounds[to] != -1) {
      x = c.bounds().BroadcastTo(x, dim, bounds[to], lengths[to]);
    } else {
      lengths[to] = own[dim];
    }
    if (!tiles) bounds[to] = -1;
  }
  return c.bounds().WithLengths(
      tiles ? Apply("tile", x, {{"repeat_times", bounds}}) : Expand(x, bounds), lengths);
}

// The size that varies follows from the others, and its length from the input's.
Expr ReshapeBounded(PaddleCall& c) {
  std::vector<ListEntry> sizes = c.Entries("shape");
  const bool one_is_free = std::ranges::count_if(sizes, [](const ListEntry& size) {
                             return !size.is_exact || size.most == -1;
                           }) == 1;
  Shape shape;
  for (ListEntry& size : sizes)
    shape.push_back(size.is_exact ? size.most.value() : one_is_free ? -1 : c.BoundOf(size));
  const Expr x = c.In();
  const Expr result = Apply("reshape2", x, {{"shape", shape}});
  c.bounds().Propagate(Op(c.builder().raw().open_block().back()));
  Exprs lengths = c.bounds().LengthsOf(result);
  for (size_t dim = 0; dim < sizes.size(); ++dim) {
    const bool is_fixed = sizes[dim].is_exact && sizes[dim].most > 0;
    const bool is_chosen = !sizes[dim].is_exact && !one_is_free;
    if (lengths[dim] ? is_fixed && std::ranges::count(std::span(shape).subspan(dim), -1) > 0
                     : is_chosen)
      Fail(ErrorType::kUnimplemented,
           "a reshape cannot move a size that depends on the data to another dimension");
    if (is_chosen) lengths[dim] = c.bounds().Agreed(lengths[dim], sizes[dim].value);
  }
  return c.bounds().WithLengths(result, lengths);
}

// x[start:end] along one dimension. It updates that dimension's length.
Expr SliceAlong(PaddleCall& c, const Expr& x, int dim, const ListEntry& start, const ListEntry& end,
                Expr& length) {
  if (!length && start.is_exact && end.is_exact)
    return Slice(x, dim, start.most.value(), end.most.value());
  const Expr size = length ? length : c.builder().Indices({x.size(dim)}, {});
  const Expr first = start.PlaceIn(size);
  length = AtLeast(end.PlaceIn(size) - first, 0);
  int64_t bound = x.size(dim);
  if (start.is_exact && start.most >= 0 && end.is_exact && end.most >= 0)
    bound = std::clamp<int64_t>(end.most.value() - start.most.value(), 1, bound);
  if (start.is_exact && start.most == 0) return Slice(x, dim, 0, bound);
  return IndexSelect(
      x, dim, AtMost(c.builder().Arange(bound) + first, static_cast<double>(x.size(dim) - 1)));
}

Expr SliceBounded(PaddleCall& c) {
  Expr x = c.In("Input");
  Exprs lengths = c.bounds().LengthsOf(x);
  const Ints axes = c.IntList("axes");
  const std::vector<ListEntry> starts = c.Entries("starts");
  const std::vector<ListEntry> ends = c.Entries("ends");
  Require(starts.size() == axes.size() && ends.size() == axes.size(),
          "axes, starts and ends must be equally long");
  Ints strides = c.IntList("strides");
  strides.resize(axes.size(), 1);
  std::set<int, std::greater<>> dropped;
  for (const int64_t axis : c.IntList("decrease_axis")) dropped.insert(x.Dim(axis));
  for (size_t i = 0; i < axes.size(); ++i) {
    const int dim = x.Dim(axes[i]);
    const Expr& start = starts[i].value;
    if (strides[i] != 1) {
      if (lengths[dim] || !starts[i].is_exact || !ends[i].is_exact)
        Fail(ErrorType::kUnimplemented,
             "a stride is not supported where a size or a bound depends on the data");
      x = c.builder().Emit("strided_slice", {{"Input", x.id()}},
                           {{"axes", Ints{dim}},
                            {"starts", Ints{starts[i].most.value()}},
                            {"ends", Ints{ends[i].most.value()}},
                            {"strides", Ints{strides[i]}}});
      continue;
    }
    x = !dropped.contains(dim)
            ? SliceAlong(c, x, dim, starts[i], ends[i], lengths[dim])
            : IndexSelect(
                  x, dim,
                  Reshape(lengths[dim] ? Where(start < 0, start + lengths[dim], start) : start,
                          {1}));
  }
  for (const int dim : dropped) {
    x = Squeeze(x, dim);
    lengths.erase(lengths.begin() + dim);
  }
  return c.bounds().WithLengths(x, lengths);
}

void SplitBounded(PaddleCall& c) {
  const Expr x = c.In();
  const int dim = x.Dim(c.Int("axis", 0));
  const Expr whole = c.bounds().Length(x, dim);
  std::vector<ListEntry> sections = c.Entries("sections");
  if (sections.empty()) {
    const Expr count = NumberFor(whole, static_cast<double>(c.Count("Out")));
    sections.assign(c.Count("Out"), {Combine("elementwise_floordiv", whole, count)});
  }
  // One section may be -1, for the rest.
  Expr rest = whole;
  for (const ListEntry& section : sections) rest = rest - AtLeast(section.value, 0);
  Exprs ends;
  for (const ListEntry& section : sections) {
    const Expr size = Where(section.value < 0, rest, section.value);
    ends.push_back(ends.empty() ? size : ends.back() + size);
  }
  ends.back() = c.bounds().Agreed(ends.back(), whole);
  Exprs parts;
  for (ListEntry start = {c.builder().Indices({0}, {}), 0, true}; const Expr& end : ends) {
    Exprs lengths = c.bounds().LengthsOf(x);
    const Expr part = SliceAlong(c, x, dim, start, {end}, lengths[dim]);
    parts.push_back(c.bounds().WithLengths(part, lengths));
    start = {end};
  }
  c.SetList("Out", parts);
}

bool SplitsByData(const PaddleCall& c) {
  if (!IsDynamic(c) || c.Count("Out") == 0) return false;
  PaddleCall reading = c;
  const Expr x = reading.In();
  return c.Varies("sections") || c.bounds().LengthsOf(x)[x.Dim(c.Int("axis", 0))];
}

// The parts are joined with their padding, and then the data is moved to the front.
Expr ConcatBounded(PaddleCall& c) {
  Exprs parts = c.List("X");
  const int axis = parts[0].Dim(c.Int("axis", 0));
  Exprs lengths(parts[0].rank());
  Exprs are_data;
  for (const Expr& part : parts) {
    Require(part.rank() == parts[0].rank(), "the parts must have one rank");
    for (int dim = 0; const Expr& length : c.bounds().LengthsOf(part)) {
      if (length) lengths[dim] = length;
      ++dim;
    }
    are_data.push_back(Reshape(c.bounds().IsData(part, axis), {-1}));
  }
  for (int dim = 0; dim < std::ssize(lengths); ++dim) {
    if (dim == axis || !lengths[dim]) continue;
    const int64_t bound =
        std::ranges::min(parts, {}, [&](const Expr& part) { return part.size(dim); }).size(dim);
    for (Expr& part : parts) part = Slice(part, dim, 0, bound);
  }
  Expr joined = Cat(parts, axis);
  if (lengths[axis] && parts.size() > 1) {
    const TruePlaces data(Cat(are_data, 0), joined.size(axis));
    joined = IndexSelect(joined, axis, data.places);
    lengths[axis] = data.count;
  }
  return c.bounds().WithLengths(joined, lengths);
}

// What leaves the result of a reduction as it is.
double NeutralElement(const std::string& op, DType dtype) {
  const double largest = IsFloat(dtype) ? INFINITY : dtype == DType::kInt64 ? 0x1p62 : INT32_MAX;
  if (op.ends_with("max")) return -largest;
  if (op.ends_with("min")) return largest;
  return op == "reduce_prod" || op == "reduce_all" ? 1 : 0;
}

Expr ReduceBounded(PaddleCall& c) {
  const Expr x = c.In();
  const bool finds_place = c.op().starts_with("arg_");
  Ints dims = finds_place ? Ints{c.Int("axis")} : c.IntList("dim");
  if (dims.empty() || c.Flag("reduce_all") || c.Flag("flatten"))
    dims = MovedOrder(x.rank(), {}, {});
  for (int64_t& dim : dims) dim = x.Dim(dim);
  const bool averages = c.op().ends_with("mean");
  const Expr masked = c.bounds().Masked(x, NeutralElement(c.op(), x.dtype()), dims);
  Expr result =
      averages ? Sum(masked, dims, c.Flag("keep_dim")) : c.Plain(c.op(), {{"X", masked.id()}})[0];
  Exprs lengths;
  for (int dim = 0; dim < x.rank(); ++dim) {
    const bool reduced = std::ranges::count(dims, dim) > 0;
    if (reduced && averages) result = result / c.bounds().Length(x, dim);
    if (!reduced || result.rank() == x.rank())
      lengths.push_back(reduced ? Expr() : c.bounds().LengthsOf(x)[dim]);
  }
  return c.bounds().WithLengths(result, lengths);
}

// The padding sorts last, since the sort is stable.
void SortBounded(PaddleCall& c) {
  const Expr x = c.In();
  const int dim = x.Dim(c.Int("axis", -1));
  const bool descends = c.op() == "argsort" ? c.Flag("descending") : c.Flag("largest", true);
  Exprs lengths = c.bounds().LengthsOf(x);
  int64_t count = x.size(dim);
  if (c.op() != "argsort") {
    const ListEntry k = c.Entries("k").at(0);
    count = std::clamp<int64_t>(k.most.value_or(count), 1, count);
    if (lengths[dim] || !k.is_exact) lengths[dim] = AtMost(c.bounds().Length(x, dim), k.value);
  }
  const Expr masked =
      c.bounds().Masked(x, NeutralElement(descends ? "max" : "min", x.dtype()), {dim});
  const Exprs sorted = c.builder().EmitAll("top_k_v2", {{"X", masked.id()}},
                                           {{"axis", dim}, {"k", count}, {"largest", descends}});
  c.Set("Out", c.bounds().WithLengths(sorted[0], lengths));
  c.Set("Indices", c.bounds().WithLengths(sorted[1], lengths));
}

// The dimensions of the index take the place of those that it picks from.
Expr GatherBounded(PaddleCall& c) {
  const bool looks_up = c.op().starts_with("lookup");
  const Expr x = c.In(looks_up ? "W" : "X");
  const Expr index = c.In(looks_up ? "Ids" : "Index");
  const bool by_coordinates = c.op() == "gather_nd";
  const int first =
      by_coordinates || looks_up ? 0 : x.Dim(c.Int(c.op() == "gather" ? "axis" : "dim", 0));
  Exprs lengths = c.bounds().LengthsOf(x);
  Expr valid = c.bounds().Masked(index, 0);
  if (c.bounds().IsBounded(x.id()) && !looks_up) {
    // A negative index counts from the end of the data.
    Exprs ends;
    for (int dim = first; dim < first + (by_coordinates ? index.size(-1) : 1); ++dim)
      ends.push_back(Reshape(Cast(c.bounds().Length(x, dim), index.dtype()), {1}));
    valid = Where(valid < 0, valid + (by_coordinates ? Cat(ends, 0) : Reshape(ends[0], {})), valid);
  }
  const Expr result =
      c.Plain(c.op(), looks_up ? Arguments{{"W", x.id()}, {"Ids", valid.id()}}
                               : Arguments{{"X", x.id()}, {"Index", valid.id()}})[0];
  lengths.erase(lengths.begin() + first,
                lengths.begin() + first + (by_coordinates ? index.size(-1) : 1));
  Exprs picks = c.bounds().LengthsOf(index);
  picks.resize(result.rank() - lengths.size());
  lengths.insert(lengths.begin() + first, picks.begin(), picks.end());
  return c.bounds().WithLengths(result, lengths);
}

Expr Nonzero(PaddleCall& c) {
  const Expr condition = c.In("Condition");
  const TruePlaces found(Reshape(Bool(c.bounds().Masked(condition, 0)), {-1}),
                         condition.elements());
  Exprs coordinates(condition.rank());
  Expr rest = Unsqueeze(found.places, 1);
  for (int dim = condition.rank() - 1; dim >= 0; --dim) {
    const Expr size = NumberFor(rest, static_cast<double>(condition.size(dim)));
    coordinates[dim] = Remainder(rest, size);
    rest = Combine("elementwise_floordiv", rest, size);
  }
  return c.bounds().WithRows(Cat(coordinates, 1), found.count);
}

Expr MaskedSelect(PaddleCall& c) {
  const Expr x = c.In();
  const Expr mask = c.bounds().Masked(c.In("Mask"), 0);
  const Shape shape = Broadcast(x.shape(), mask.shape());
  const TruePlaces found(Reshape(Expand(mask, shape), {-1}), Elements(shape));
  return c.bounds().WithRows(IndexSelect(Reshape(Expand(x, shape), {-1}), 0, found.places),
                             found.count);
}

// Paddle 1 repeats each image's row of X for its regions. With one image, that needs no offsets.
Expr RepeatForRegions(PaddleCall& c) {
  const Expr x = c.In();
  const Expr regions = c.In("Y");
  if (x.size(0) != 1)
    Fail(ErrorType::kUnimplemented,
         "variable-length (LoD) sequences are supported only for a batch of 1");
  return c.bounds().WithRows(Expand(x, x.ShapeWith(0, regions.size(0))),
                             c.bounds().LengthsOf(regions).at(0));
}

}  // namespace

void AddBoundedLowerings(PaddleLowerings& ops) {
  const auto add = [&](std::string_view names, Expr (*lower)(PaddleCall&),
                       bool (*applies)(const PaddleCall&), const std::string& output = "Out") {
    ops.Add(names, PaddleLowering{PaddleLowerings::Giving(lower, output), applies, true});
  };
  add("shape shape64 size", ShapeOf, HasBoundedInput);
  add("fill_constant empty", FillBounded, [](const PaddleCall& c) {
    return c.HasVaryingAttribute() || std::ranges::count(c.IntList("shape"), 0) > 0;
  });
  add("range", RangeBounded, IsDynamic);
  add("expand_v2 expand_as_v2 tile", ExpandBounded, IsDynamic);
  add("reshape2 reshape", ReshapeBounded, IsDynamic);
  add("slice strided_slice", SliceBounded, IsDynamic);
  ops.Add("split", PaddleLowering{SplitBounded, SplitsByData, true});
  add("concat", ConcatBounded, HasBoundedInput);
  add("reduce_sum reduce_mean reduce_max reduce_min reduce_prod reduce_all reduce_any mean arg_max "
      "arg_min",
      ReduceBounded, HasBoundedInput);
  ops.Add("top_k top_k_v2 argsort", PaddleLowering{SortBounded, IsDynamic, true});
  add("gather index_select gather_nd lookup_table_v2", GatherBounded, HasBoundedInput);
  add("where_index", Nonzero, [](const PaddleCall&) { return true; });
  add(
      "masked_select", MaskedSelect, [](const PaddleCall&) { return true; }, "Y");
  add("sequence_expand", RepeatForRegions, [](const PaddleCall&) { return true; });
  ops.Add("lod_reset", [](PaddleCall& c) {
    c.Ignore("Y");
    return c.In();
  });
}

}  // namespace shakedown
