// Lowers reductions, scans and sorts.
#include <algorithm>
#include <cmath>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

Ints DimsOf(AtenCall& c) { return c.IntList("dim"); }
bool KeepsDims(AtenCall& c) { return c.Flag("keepdim"); }

Exprs ExtremeAndPlace(AtenCall& c) {
  const bool largest = c.op() == "max";
  if (c.Has("other")) return {ExtremeOfTwo(c.Operand("self"), c.Operand("other"), largest)};
  if (!c.Has("dim")) return {Extreme(c.Self(), largest, {}, false)};
  const int64_t dim = c.Int("dim");
  const Expr place = ArgExtreme(c.Self(), largest, dim);
  const Expr value = Gather(c.Self(), dim, place);
  return KeepsDims(c) ? Exprs{value, place} : Exprs{Squeeze(value, dim), Squeeze(place, dim)};
}

Expr PlaceOfExtreme(AtenCall& c) {
  const bool largest = c.op() == "argmax";
  if (!c.Has("dim"))
    return Reshape(ArgExtreme(Reshape(c.Self(), {-1}), largest, 0),
                   Shape(KeepsDims(c) ? c.Self().rank() : 0, 1));
  const Expr place = ArgExtreme(c.Self(), largest, c.Int("dim"));
  return KeepsDims(c) ? place : Squeeze(place, c.Int("dim"));
}

// The variance or the deviation, and the mean.
Exprs Spread(AtenCall& c) {
  const Expr x = c.Self();
  const double correction = c.Real("correction", c.Flag("unbiased", true) ? 1 : 0);
  const Expr mean = Mean(x, DimsOf(c), true);
  const double count = static_cast<double>(x.elements()) / static_cast<double>(mean.elements());
  const double freedom = std::max(count - correction, 0.0);
  const Expr spread = c.op().starts_with("std")
                          ? VectorNorm(x - mean, 2, DimsOf(c), KeepsDims(c)) / std::sqrt(freedom)
                          : Sum(Pow(x - mean, 2), DimsOf(c), KeepsDims(c)) / freedom;
  return {spread, Reshape(mean, spread.shape())};
}

Expr Norm(AtenCall& c) {
  const bool is_frobenius = c.op() == "frobenius_norm" || c.Text("ord") == "fro";
  const size_t dims = DimsOf(c).empty() ? c.Self().shape().size() : DimsOf(c).size();
  if (c.op() == "linalg_norm" && c.Has("ord") && !is_frobenius && dims > 1)
    Fail(ErrorType::kUnimplemented, "of the matrix norms, only Frobenius's is supported");
  return VectorNorm(Float(c.Self()), is_frobenius ? 2 : c.Real(c.Has("p") ? "p" : "ord", 2),
                    DimsOf(c), KeepsDims(c));
}

Expr LogSumExp(AtenCall& c) {
  const Expr x = Float(c.Self());
  const Expr top = Extreme(Detach(x), true, DimsOf(c), true);
  const Expr shift = Where(Apply("isinf_v2", top), 0, top);
  const Expr sums = Sum(Exp(x - shift), DimsOf(c), KeepsDims(c));
  return Log(sums) + Reshape(shift, sums.shape());
}

// In a logarithmic number of steps, each of which has an exact gradient.
Expr Scan(Expr x, int64_t dim, Expr (*combine)(const Expr&, const Expr&)) {
  const int64_t size = x.size(dim);
  for (int64_t reach = 1; reach < size; reach *= 2)
    x = Cat(
        {Slice(x, dim, 0, reach), combine(Slice(x, dim, 0, -reach), Slice(x, dim, reach, size))},
        dim);
  return x;
}

// By halves, since the gradient of our op reduce_prod divides by the factors.
Expr Product(AtenCall& c) {
  const int64_t dim = c.Int("dim", 0);
  Expr x =
      (c.Has("dim") && c.Self().rank() > 0 ? c.Operand("self") : Reshape(c.Operand("self"), {-1})) +
      0;
  while (x.size(dim) > 1) {
    const int64_t half = x.size(dim) / 2;
    const Exprs parts = Split(x, dim, {half, half, x.size(dim) % 2});
    x = Cat({parts[0] * parts[1], parts[2]}, dim);
  }
  return KeepsDims(c) ? x : Squeeze(x, dim);
}

Exprs RunningExtreme(AtenCall& c) {
  const int64_t dim = c.Int("dim");
  const Expr x = Detach(c.Self()) * (c.op() == "cummax" ? 1 : -1);
  const auto larger = [](const Expr& a, const Expr& b) { return AtLeast(a, b); };
  const Expr places = Along(c.builder().Arange(x.size(dim)), x.Dim(dim), x.rank());
  const Expr latest = Scan(Where(x < Scan(x, dim, larger), 0, places), dim, larger);
  return {Gather(c.Self(), dim, latest), latest};
}

Exprs Sort(const Expr& x, int64_t dim, bool descending) {
  return x.builder().EmitAll("argsort", {{"X", (x + 0).id()}},
                             {{"axis", dim}, {"descending", descending}});
}

Exprs SortAsAsked(AtenCall& c) {
  c.Ignore({"stable"});
  return Sort(c.Self(), c.Int("dim", -1), c.Flag("descending"));
}

// The element of this rank, from 0, and its place.
Exprs Ranked(AtenCall& c, int64_t dim, int64_t rank) {
  Exprs results = Sort(c.Self(), dim, false);
  for (Expr& result : results) {
    result = Select(result, dim, rank);
    if (KeepsDims(c)) result = Unsqueeze(result, c.Self().Dim(dim));
  }
  return results;
}

Expr Histogram(AtenCall& c) {
  const Expr x = Detach(Float(Reshape(c.Self(), {-1})));
  const double bins = c.Real("bins", 100);
  const bool has_range = c.Real("min", 0) != c.Real("max", 0);
  Expr low = has_range ? NumberFor(x, c.Real("min", 0)) : Extreme(x, false, {}, false);
  Expr high = has_range ? NumberFor(x, c.Real("max", 0)) : Extreme(x, true, {}, false);
  const Expr margin = Float(Equal(low, high));
  low = low - margin;
  high = high + margin;
  const Expr places =
      AtLeast(AtMost(Cast((x - low) * bins / (high - low), DType::kInt64), bins - 1), 0);
  return PutAt(c.builder().Full({c.Int("bins", 100)}, 0, DType::kFloat32), 0, places,
               (x >= low) & (x <= high), "add");
}

// Counts the boundaries before each value.
Expr SearchSorted(AtenCall& c) {
  const Expr boundaries = c.Tensor(c.op() == "bucketize" ? "boundaries" : "sorted_sequence");
  const Expr values = Unsqueeze(c.Tensor("self"), -1);
  const Expr rows = boundaries.rank() > 1 ? Unsqueeze(boundaries, -2) : boundaries;
  const bool from_right = c.Flag("right");
  return Sum(c.Text("side") == "right" || from_right ? values >= rows : values > rows, {-1});
}

void AddOrdering(AtenLowerings& ops) {
  ops.Add("sort", SortAsAsked);
  ops.Add("argsort", [](AtenCall& c) { return SortAsAsked(c)[1]; });
  ops.Add("topk", [](AtenCall& c) {
    c.Ignore({"sorted"});
    return c.builder().EmitAll(
        "top_k_v2", {{"X", c.Self().id()}},
        {{"k", c.Int("k")}, {"axis", c.Int("dim", -1)}, {"largest", c.Flag("largest", true)}});
  });
  ops.Add("kthvalue",
          [](AtenCall& c) { return Ranked(c, c.Int("dim", -1), c.Sizes("k", 1)[0] - 1); });
  ops.Add("median", [](AtenCall& c) {
    if (c.Has("dim")) return Ranked(c, c.Int("dim"), (c.Self().size(c.Int("dim")) - 1) / 2);
    return Exprs{
        Select(Sort(Reshape(c.Self(), {-1}), 0, false)[0], 0, (c.Self().elements() - 1) / 2)};
  });
  ops.Add("histc", Histogram);
  ops.Add("bucketize searchsorted", SearchSorted);
  ops.Add("isin", [](AtenCall& c) {
    c.Ignore({"assume_unique"});
    const Expr tests =
        Reshape(c.Tensor(c.Has("test_element") ? "test_element" : "test_elements"), {-1});
    const Expr found = Reduce("reduce_any", Equal(Unsqueeze(c.Self(), -1), tests), {-1}, false);
    return c.Flag("invert") ? ~found : found;
  });
}

}  // namespace

void AddReductions(AtenLowerings& ops) {
  AddOrdering(ops);
  ops.Add("sum", [](AtenCall& c) { return Sum(c.Operand("self"), DimsOf(c), KeepsDims(c)); });
  ops.Add("mean", [](AtenCall& c) { return Mean(c.Self(), DimsOf(c), KeepsDims(c)); });
  ops.Add("nansum nanmean", [](AtenCall& c) {
    const Expr counts = ~Apply("isnan_v2", Float(c.Self()));
    const Expr total = Sum(Where(counts, c.Operand("self"), 0), DimsOf(c), KeepsDims(c));
    return c.op() == "nansum" ? total : total / Sum(counts, DimsOf(c), KeepsDims(c));
  });
  ops.Add("count_nonzero", [](AtenCall& c) { return Sum(Bool(c.Self()), DimsOf(c)); });
  ops.Add("any all", [](AtenCall& c) {
    const bool keeps = KeepsDims(c);
    return c.Has("dim") && DimsOf(c).empty()
               ? Bool(c.Self())
               : Reduce("reduce_" + c.op(), Bool(c.Self()), DimsOf(c), keeps);
  });
  ops.Add("amax amin",
          [](AtenCall& c) { return Extreme(c.Self(), c.op() == "amax", DimsOf(c), KeepsDims(c)); });
  ops.Add("aminmax", [](AtenCall& c) {
    return Exprs{Extreme(c.Self(), false, DimsOf(c), KeepsDims(c)),
                 Extreme(c.Self(), true, DimsOf(c), KeepsDims(c))};
  });
  ops.Add("max min", ExtremeAndPlace);
  ops.Add("argmax argmin", PlaceOfExtreme);
  ops.Add("var std var_mean std_mean", Spread);
  ops.Add("norm linalg_vector_norm linalg_norm frobenius_norm", Norm);
  ops.Add("logsumexp", LogSumExp);
  ops.Add("prod", Product);
  ops.Add("cumsum", [](AtenCall& c) { return Cumsum(c.Operand("self"), c.Int("dim")); });
  ops.Add("cumprod", [](AtenCall& c) {
    return Scan(c.Operand("self"), c.Int("dim"),
                [](const Expr& a, const Expr& b) { return a * b; });
  });
  ops.Add("cummax cummin", RunningExtreme);
}

}  // namespace shakedown::aten
