// Lowers the ops that copy elements into a new arrangement.
#include <algorithm>
#include <cmath>

#include "ops/common/broadcast.h"
#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

Exprs OperandsIn(AtenCall& c) {
  Exprs parts = c.Tensors("tensors");
  for (Expr& part : parts) part = Cast(part, c.dtype());
  return parts;
}

Expr Tile(const Expr& x, const Ints& times) {
  const auto rank = std::max(x.rank(), static_cast<int>(times.size()));
  const Shape all = PadShape(times, rank);
  Expr tiled = Reshape(x, PadShape(x.shape(), rank));
  for (int dim = 0; dim < rank; ++dim) {
    if (all[dim] == 1) continue;
    if (tiled.size(dim) > 1) {
      tiled = Unsqueeze(tiled, dim);
      tiled = Regroup(Expand(tiled, tiled.ShapeWith(dim, all[dim])), dim, dim + 1, {-1});
    } else {
      tiled = Expand(tiled, tiled.ShapeWith(dim, all[dim]));
    }
  }
  return tiled;
}

Expr RepeatInterleave(AtenCall& c) {
  const int64_t dim = c.Int("dim", 0);
  const Expr x = c.Has("self") ? c.Has("dim") ? c.Self() : Reshape(c.Self(), {-1})
                               : c.builder().Arange(c.Self().elements());
  const Expr repeats = c.Tensor("repeats");
  const int64_t total = c.Int("output_size", 0);
  if (c.IsScalar("repeats")) {
    const Expr each = Unsqueeze(x, x.Dim(dim) + 1);
    return Regroup(Expand(each, each.ShapeWith(x.Dim(dim) + 1, c.Int("repeats"))), x.Dim(dim),
                   x.Dim(dim) + 1, {-1});
  }
  const Expr ends = Cumsum(Expand(Reshape(repeats, {-1}), {x.size(dim)}), 0);
  return IndexSelect(x, dim, Sum(Unsqueeze(c.builder().Arange(total), 1) >= ends, {1}));
}

Expr Roll(AtenCall& c) {
  const Ints shifts = c.IntList("shifts");
  Ints dims = c.IntList("dims");
  Expr x = dims.empty() ? Reshape(c.Self(), {-1}) : c.Self();
  dims.resize(shifts.size());
  for (size_t i = 0; i < dims.size(); ++i) {
    const int64_t size = x.size(dims[i]);
    const int64_t cut = (size - shifts[i] % size) % size;
    x = Cat({Slice(x, dims[i], cut, size), Slice(x, dims[i], 0, cut)}, dims[i]);
  }
  return Reshape(x, c.Self().shape());
}

Expr PadFromEdges(const Expr& x, int64_t dim, int64_t before, int64_t after,
                  std::string_view mode) {
  const int64_t size = x.size(dim);
  Require(std::max(before, after) <= (mode == "replicate" ? kMaxElements
                                      : mode == "reflect" ? size - 1
                                                          : size) &&
              std::min(before, after) > -size,
          "it cannot pad a dimension of {} by {} and {}", size, before, after);
  const auto border = [&](int64_t count, bool at_end) {
    if (count <= 0) return Expr();
    if (mode == "circular") return at_end ? Slice(x, dim, 0, count) : Slice(x, dim, -count, size);
    if (mode == "reflect")
      return Flip(at_end ? Slice(x, dim, -count - 1, -1) : Slice(x, dim, 1, count + 1), dim);
    return Expand(at_end ? Slice(x, dim, -1, size) : Slice(x, dim, 0, 1), x.ShapeWith(dim, count));
  };
  return Cat(
      {border(before, false),
       Pad(x, dim, std::min<int64_t>(before, 0), std::min<int64_t>(after, 0)), border(after, true)},
      dim);
}

// The amounts start at the last dimension.
Expr PadInMode(AtenCall& c) {
  const Ints amounts = c.IntList(c.Has("padding") ? "padding" : "pad");
  const std::string mode = c.op().starts_with("reflection")    ? "reflect"
                           : c.op().starts_with("replication") ? "replicate"
                                                               : c.Text("mode", "constant");
  const double value = c.Real("value", 0);
  Expr x = c.Self();
  for (int64_t i = 0; i + 1 < std::ssize(amounts); i += 2) {
    const int64_t dim = -1 - i / 2;
    x = mode == "constant" ? Pad(x, dim, amounts[i], amounts[i + 1], value)
                           : PadFromEdges(x, dim, amounts[i], amounts[i + 1], mode);
  }
  return x;
}

Expr ShufflePixels(AtenCall& c) {
  const Expr x = c.Self();
  const bool spreads = c.op() == "pixel_shuffle";
  const int64_t factor =
      std::max<int64_t>(c.Sizes(spreads ? "upscale_factor" : "downscale_factor", 1)[0], 1);
  const int64_t height = x.size(-2);
  const int64_t width = x.size(-1);
  if (spreads) {
    const Expr parts = Regroup(x, -3, -3, {-1, factor, factor});
    return Regroup(Permute(parts, MovedOrder(parts.rank(), {-4, -3}, {-3, -1})), -4, -1,
                   {height * factor, -1});
  }
  const Expr parts = Regroup(x, -2, -1, {height / factor, factor, width / factor, factor});
  return Regroup(Permute(parts, MovedOrder(parts.rank(), {-3, -1}, {-4, -3})), -5, -3, {-1});
}

Expr EmbedDiagonal(const Expr& x, int64_t offset, const Ints& dims) {
  Require(std::abs(static_cast<double>(offset)) < INT32_MAX, "the offset is too large");
  const Expr padded = Pad(x, -1, std::max<int64_t>(offset, 0), std::max<int64_t>(-offset, 0));
  const Expr places = x.builder().Arange(padded.size(-1));
  const Expr matrices = Where(Equal(Unsqueeze(places, 1) + static_cast<double>(offset), places),
                              Unsqueeze(padded, -2), 0);
  return Permute(matrices, MovedOrder(matrices.rank(), {-2, -1}, dims));
}

Exprs Meshgrid(AtenCall& c) {
  Exprs grids = c.Tensors("tensors");
  const bool swaps = c.Text("indexing") == "xy" && grids.size() > 1;
  if (swaps) std::swap(grids[0], grids[1]);
  Shape shape;
  for (const Expr& axis : grids) shape.push_back(axis.elements());
  for (int dim = 0; Expr & grid : grids)
    grid = Expand(Along(grid, dim++, static_cast<int>(shape.size())), shape);
  if (swaps) std::swap(grids[0], grids[1]);
  return grids;
}

Expr Difference(AtenCall& c) {
  const int64_t dim = c.Int("dim", -1);
  Expr x = Cat({c.Operand("prepend"), c.Operand("self"), c.Operand("append")}, dim);
  for (int64_t n = c.Int("n", 1); n > 0; --n)
    x = Slice(x, dim, 1, INT64_MAX) - Slice(x, dim, 0, -1);
  return x;
}

void AddJoins(AtenLowerings& ops) {
  ops.Add("cat concat concatenate",
          [](AtenCall& c) { return Cat(OperandsIn(c), c.Int("dim", 0)); });
  ops.Add("stack", [](AtenCall& c) {
    Exprs parts = OperandsIn(c);
    for (Expr& part : parts) part = Unsqueeze(part, c.Int("dim", 0));
    return Cat(parts, c.Int("dim", 0));
  });
  ops.Add("hstack vstack row_stack", [](AtenCall& c) {
    Exprs parts = OperandsIn(c);
    for (Expr& part : parts)
      part =
          Reshape(part, PadShape(part.shape(), std::max(part.rank(), c.op() == "hstack" ? 1 : 2)));
    return Cat(parts, c.op() == "hstack" && parts[0].rank() > 1 ? 1 : 0);
  });
  ops.Add("broadcast_tensors", [](AtenCall& c) {
    Exprs all = c.Tensors("tensors");
    Shape shape;
    for (const Expr& x : all) shape = Broadcast(shape, x.shape());
    for (Expr& x : all) x = Expand(x, shape);
    return all;
  });
  ops.Add("meshgrid", Meshgrid);
}

}  // namespace

void AddRearrangements(AtenLowerings& ops) {
  AddJoins(ops);
  ops.Add("copy", [](AtenCall& c) { return Expand(c.Operand("src"), c.Self().shape()); });
  ops.Add("repeat", [](AtenCall& c) { return Tile(c.Self(), c.IntList("repeats")); });
  ops.Add("tile", [](AtenCall& c) { return Tile(c.Self(), c.IntList("dims")); });
  ops.Add("repeat_interleave", RepeatInterleave);
  ops.Add("roll", Roll);
  ops.Add("flip flipud fliplr", [](AtenCall& c) {
    Expr x = c.Self();
    for (const int64_t dim : c.IntList("dims", {c.op() == "fliplr" ? 1 : 0})) x = Flip(x, dim);
    return x;
  });
  ops.Add("rot90", [](AtenCall& c) {
    const Ints dims = c.IntList("dims", {0, 1});
    Require(dims.size() == 2, "it turns two dimensions");
    Expr x = c.Self();
    for (int64_t turns = c.Int("k", 1) & 3; turns > 0; --turns)
      x = Transpose(Flip(x, dims[1]), dims[0], dims[1]);
    return x;
  });
  ops.Add(
      "pad constant_pad_nd reflection_pad1d reflection_pad2d reflection_pad3d replication_pad1d "
      "replication_pad2d replication_pad3d",
      PadInMode);
  ops.Add("pixel_shuffle pixel_unshuffle", ShufflePixels);
  ops.Add("channel_shuffle", [](AtenCall& c) {
    return Regroup(Transpose(Regroup(c.Self(), 1, 1, {c.Int("groups"), -1}), 1, 2), 1, 2, {-1});
  });
  ops.Add("tril triu", [](AtenCall& c) {
    return Apply("tril_triu", c.Self(),
                 {{"diagonal", c.Int("diagonal", 0)}, {"lower", c.op() == "tril"}});
  });
  ops.Add("diag_embed", [](AtenCall& c) {
    return EmbedDiagonal(c.Self(), c.Int("offset", 0), {c.Int("dim1", -2), c.Int("dim2", -1)});
  });
  ops.Add("diag", [](AtenCall& c) {
    const Expr x = c.Self();
    const int64_t offset = c.Int("diagonal", 0);
    if (x.rank() == 1) return EmbedDiagonal(x, offset, {0, 1});
    const Expr corner =
        Slice(x, offset < 0 ? 0 : 1, std::abs(std::max(offset, -kMaxElements)), INT64_MAX);
    const Expr square = Slice(corner, 0, 0, corner.size(1));
    return Slice(Reshape(square, {-1}), 0, 0, INT64_MAX, square.size(1) + 1);
  });
  ops.Add("diff", Difference);
}

}  // namespace shakedown::aten
