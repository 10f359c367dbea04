// Lowers embeddings, advanced indexing, gathers and scatters.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

// The places of a mask's true elements, one list for each of its dimensions.
Exprs PlacesInMask(const Expr& mask) {
  const std::optional<HostTensor> known = mask.builder().Known(mask);
  if (!known)
    Fail(ErrorType::kUnimplemented,
         "a mask that depends on the data selects a varying number of elements; use torch.where");
  std::vector<Ints> lists(mask.rank());
  for (int64_t i = 0; i < mask.elements(); ++i) {
    for (int64_t rest = i, dim = mask.rank() - 1; known->At(i) != 0 && dim >= 0;
         rest /= mask.size(dim--))
      lists[dim].push_back(rest % mask.size(dim));
  }
  Exprs places;
  for (const Ints& list : lists) places.push_back(mask.builder().Indices(list, {std::ssize(list)}));
  return places;
}

bool CountsUp(const Expr& index, int64_t count) {
  const std::optional<HostTensor> known =
      index.elements() == count ? index.builder().Known(index) : std::nullopt;
  for (int64_t i = 0; known && i < count; ++i) {
    if (known->At(i) != static_cast<double>(i)) return false;
  }
  return known.has_value();
}

// x[i, :, j] as one index into one dimension: the indexed dimensions are brought together and
// flattened. Their place in the result is their own if they were neighbours, and else the first.
class AdvancedIndex {
 public:
  AdvancedIndex(const Expr& x, const Exprs& given) {
    for (int64_t next = 0; const Expr& index : given) {
      for (const Expr& list :
           index&& index.dtype() == DType::kBool ? PlacesInMask(index) : Exprs{index}) {
        if (list) {
          dims_.push_back(next);
          sizes_.push_back(x.size(next));
          indices_.push_back(list);
          shape_ = Broadcast(shape_, list.shape());
        }
        ++next;
      }
    }
    Require(!dims_.empty(), "it has no index");
    at_ = dims_.back() - dims_.front() + 1 == std::ssize(dims_) ? dims_.front() : 0;
    Ints places(dims_.size());
    std::iota(places.begin(), places.end(), at_);
    order_ = MovedOrder(x.rank(), dims_, places);
    moved_ = Permute(x, order_);
  }

  Expr Read() const {
    const Expr flat = Flat(0);
    const Expr places = Linear(0);
    if (CountsUp(places, flat.size(at_))) return Regroup(flat, at_, at_, shape_);
    if (!KeepsSamples()) return IndexSelect(flat, at_, places);
    const Expr rows = Flat(1);
    return Regroup(Gather(rows, 1, InSamples(rows)), 0, 1, shape_);
  }

  Expr Written(const Expr& values, const char* reduce) const {
    Shape shape = Flat(0).shape();
    shape.insert(shape.erase(shape.begin() + at_), shape_.begin(), shape_.end());
    Expr all = values;
    while (all.rank() > std::ssize(shape)) all = Squeeze(all, 0);
    all = Expand(all, shape);
    const Expr written = KeepsSamples() ? Scatter(Flat(1), 1, InSamples(Flat(1)),
                                                  Reshape(all, Flat(1).ShapeWith(1, -1)), reduce)
                                        : PutAt(Flat(0), at_, Linear(0), all, reduce);
    return Permute(Reshape(written, moved_.shape()), InverseOrder(order_));
  }

 private:
  // These two leave out the first `skipped` indices.
  Expr Flat(int64_t skipped) const {
    return Regroup(moved_, at_ + skipped, at_ + std::ssize(dims_) - 1, {-1});
  }

  Expr Linear(size_t skipped) const {
    if (skipped + 1 == indices_.size()) return Expand(indices_.back(), shape_);
    Expr places;
    for (size_t i = skipped; i < indices_.size(); ++i) {
      // This refuses an index that is out of range, and counts a negative one from the end.
      const Expr own = IndexSelect(moved_.builder().Arange(sizes_[i]), 0, indices_[i]);
      places = places ? places * static_cast<double>(sizes_[i]) + own : own;
    }
    return places;
  }

  // Whether it is x[arange(batch), ...], which picks within each sample and so shards by samples.
  bool KeepsSamples() const {
    return at_ == 0 && indices_.size() > 1 && !shape_.empty() &&
           indices_[0].rank() == std::ssize(shape_) && indices_[0].size(0) == sizes_[0] &&
           CountsUp(indices_[0], sizes_[0]);
  }

  Expr InSamples(const Expr& rows) const {
    Shape shape(rows.rank(), 1);
    shape[0] = sizes_[0];
    shape[1] = -1;
    return Reshape(Expand(Linear(1), shape_), shape);
  }

  Ints dims_;
  Shape sizes_;
  Exprs indices_;
  // What the indices broadcast to.
  Shape shape_;
  int64_t at_ = 0;
  Ints order_;
  Expr moved_;
};

Expr IndexPut(AtenCall& c) {
  const Expr x = c.Self();
  const Exprs indices = c.Tensors("indices");
  const Expr values = c.Operand("values");
  const bool adds = c.Flag("accumulate");
  const Expr& mask = indices.back();
  const auto trailing = x.rank() - std::ssize(indices) + 1 - mask.rank();
  const bool has_one_mask = mask && mask.dtype() == DType::kBool && trailing >= 0 &&
                            std::ranges::count_if(indices, [](const Expr& index) {
                              return static_cast<bool>(index);
                            }) == 1;
  // x[mask] = value, where all the selected elements get the same.
  if (has_one_mask && (values.rank() <= trailing || values.elements() == 1)) {
    Shape shape = mask.shape();
    shape.resize(shape.size() + trailing, 1);
    return Where(Reshape(mask, shape), adds ? x + values : values, x);
  }
  return AdvancedIndex(x, indices).Written(values, adds ? "add" : "assign");
}

// An index may be smaller than the tensor in the other dimensions too.
Expr Cropped(Expr x, const Shape& shape, int64_t except) {
  Require(x.rank() == std::ssize(shape), "the index must have the rank of the tensor");
  for (int dim = 0; dim < x.rank(); ++dim) {
    if (dim != except) x = Slice(x, dim, 0, shape[dim]);
  }
  return x;
}

Expr ScatterAndReduce(const Expr& x, int64_t dim, const Expr& index, const Expr& values,
                      const std::string& reduce, bool includes_self) {
  static const std::map<std::string, std::pair<const char*, double>> kinds = {
      {"", {"assign", 0}},           {"add", {"add", 0}},         {"sum", {"add", 0}},
      {"mean", {"add", 0}},          {"multiply", {"mul", 1}},    {"prod", {"mul", 1}},
      {"amax", {"amax", -INFINITY}}, {"amin", {"amin", INFINITY}}};
  Require(kinds.contains(reduce), "there is no reduction '{}'", reduce);
  const auto [kind, identity] = kinds.at(reduce);
  const Expr start =
      includes_self ? x
                    : Scatter(x, dim, index, x.builder().Full({}, identity, x.dtype()), "assign");
  Expr result = Scatter(start, dim, index, values, kind);
  if (reduce != "mean") return result;
  const Expr counts =
      AtLeast(Scatter(FullLike(x, includes_self ? 1 : 0), dim, index, NumberFor(x, 1), "add"), 1);
  return x.is_float() ? result / counts : Combine("elementwise_floordiv", result, counts);
}

Expr ScatterElements(AtenCall& c) {
  const Expr x = c.Self();
  const Expr index = c.Tensor("index");
  const int dim = x.Dim(c.Int("dim"));
  const Expr values =
      c.Has("src") ? Cropped(c.Tensor("src"), index.shape(), -1) : c.Operand("value");
  const Expr part = ScatterAndReduce(Cropped(x, index.shape(), dim), dim, index, values,
                                     c.op() == "scatter_add" ? "add" : c.Text("reduce"),
                                     c.Flag("include_self", true));
  // Each cropped dimension gets the rest of `x` back.
  Expr result = part;
  for (int other = 0; other < x.rank(); ++other) {
    if (result.size(other) == x.size(other)) continue;
    result = Cat(
        {result, Slice(Cropped(x, result.shape(), other), other, result.size(other), INT64_MAX)},
        other);
  }
  return result;
}

Expr ScatterSlices(AtenCall& c) {
  const Expr x = c.Self();
  const int dim = x.Dim(c.Int("dim"));
  const Expr values =
      c.Has("source") ? c.Operand("source") * c.Real("alpha", 1) : c.Operand("value");
  return ScatterAndReduce(x, dim, Along(c.Tensor("index"), dim, x.rank()), values,
                          c.op() == "index_add" ? "add" : c.Text("reduce"),
                          c.Flag("include_self", true));
}

Expr Embed(AtenCall& c) {
  if (c.Flag("scale_grad_by_freq"))
    Fail(ErrorType::kUnimplemented, "scale_grad_by_freq is not supported");
  const Expr table = c.Tensor("weight");
  if (!table.is_float()) return IndexSelect(table, 0, c.Tensor("indices"));
  return c.builder().Emit("lookup_table_v2", {{"Ids", c.Tensor("indices").id()}, {"W", table.id()}},
                          {{"frozen_row", c.Int("padding_idx", -1)}});
}

Exprs EmbedBags(AtenCall& c) {
  const Expr ids = c.Tensor("indices");
  const Expr offsets = c.Tensor("offsets");
  const int64_t bags = offsets.elements() - (c.Flag("include_last_offset") ? 1 : 0);
  Expr rows = Embed(c);
  if (c.Has("per_sample_weights")) rows = rows * Unsqueeze(c.Tensor("per_sample_weights"), 1);
  const Expr starts = PutAt(c.builder().Full({ids.elements() + 1}, 0, DType::kInt64), 0, offsets,
                            NumberFor(ids, 1), "add");
  // Padding goes to one more bag, which is dropped.
  const Expr bag = Where(Equal(ids, c.Real("padding_idx", -1)), static_cast<double>(bags),
                         Slice(Cumsum(starts, 0), 0, 0, -1) - 1);
  const int64_t mode = c.Int("mode", 0);
  const Expr all = ScatterAndReduce(c.builder().Full({bags + 1, rows.size(1)}, 0, DType::kFloat32),
                                    0, Unsqueeze(bag, 1), rows,
                                    mode == 0   ? "sum"
                                    : mode == 1 ? "mean"
                                                : "amax",
                                    false);
  return {Slice(all, 0, 0, bags), {}, {}, {}};
}

}  // namespace

void AddIndexing(AtenLowerings& ops) {
  ops.Add("embedding", Embed);
  ops.Add("embedding_bag _embedding_bag _embedding_bag_forward_only", EmbedBags);
  ops.Add("one_hot", [](AtenCall& c) {
    return Apply("one_hot_v2", c.Self(), {{"depth", c.Int("num_classes")}});
  });
  ops.Add("index _unsafe_index",
          [](AtenCall& c) { return AdvancedIndex(c.Self(), c.Tensors("indices")).Read(); });
  ops.Add("index_put _unsafe_index_put", IndexPut);
  ops.Add("index_select", [](AtenCall& c) {
    return IndexSelect(c.Self(), c.Int("dim"), Reshape(c.Tensor("index"), {-1}));
  });
  ops.Add("take",
          [](AtenCall& c) { return IndexSelect(Reshape(c.Self(), {-1}), 0, c.Tensor("index")); });
  ops.Add("gather", [](AtenCall& c) {
    const int dim = c.Self().Dim(c.Int("dim"));
    return Gather(Cropped(c.Self(), c.Tensor("index").shape(), dim), dim, c.Tensor("index"));
  });
  ops.Add("take_along_dim", [](AtenCall& c) {
    const Expr index = c.Tensor("indices");
    if (!c.Has("dim")) return IndexSelect(Reshape(c.Self(), {-1}), 0, Reshape(index, {-1}));
    const int64_t dim = c.Int("dim");
    return Gather(Expand(c.Self(), Broadcast(c.Self().shape(), index.ShapeWith(dim, 1))), dim,
                  index);
  });
  ops.Add("scatter scatter_add scatter_reduce", ScatterElements);
  ops.Add("index_add index_copy index_fill index_reduce", ScatterSlices);
  ops.Add("masked_scatter", [](AtenCall& c) {
    const Shape shape = Broadcast(c.Self().shape(), c.Tensor("mask").shape());
    const Expr mask = Expand(c.Tensor("mask"), shape);
    const Expr places = AtLeast(Cumsum(Cast(Reshape(mask, {-1}), DType::kInt64), 0) - 1, 0);
    return Where(mask, IndexSelect(Reshape(c.Tensor("source"), {-1}), 0, Reshape(places, shape)),
                 c.Self());
  });
}

}  // namespace shakedown::aten
