// Lowers pooling in one to three dimensions. A window's mean or maximum can be taken along one
// dimension after another, so our op for two serves all.
#include <algorithm>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

// The windows along one dimension.
struct Windows {
  int64_t input = 1;
  int64_t output = 1;
  // 0 for adaptive pooling.
  int64_t size = 1;
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;

  int64_t PaddingAfter() const {
    return std::max<int64_t>((output - 1) * stride + size - input - padding, 0);
  }

  // The places inside the input that one window covers.
  Ints Covered(int64_t index) const {
    const int64_t begin = size == 0 ? index * input / output : index * stride - padding;
    const int64_t end = size == 0 ? CeilDiv((index + 1) * input, output) : begin + size * dilation;
    Ints places;
    for (int64_t place = begin; place < std::min(end, input); place += dilation) {
      if (place >= 0) places.push_back(place);
    }
    Require(!places.empty(), "a window covers only padding");
    return places;
  }
};

std::vector<Windows> WindowsOf(AtenCall& c) {
  const int count = c.op()[c.op().find("pool") + 4] - '0';
  std::vector<Windows> all(count);
  for (int i = 0; Windows & own : all) {
    own.input = c.Self().size(i - count);
    Require(own.input < INT32_MAX, "it cannot pool a dimension of {}", own.input);
    if (c.Has("output_size")) {
      own = {.input = own.input, .output = c.Sizes("output_size", count)[i++], .size = 0};
      continue;
    }
    const Ints sizes = c.Sizes("kernel_size", count);
    own = {own.input,
           0,
           sizes[i],
           c.Sizes("stride", count, sizes)[i],
           c.Sizes("padding", count, {0})[i],
           c.Sizes("dilation", count, {1})[i]};
    Require(own.size > 0 && own.stride > 0 && own.dilation > 0, "its sizes must be positive");
    const int64_t room = own.input + 2 * own.padding - (own.size - 1) * own.dilation - 1;
    own.output = (room + (c.Flag("ceil_mode") ? own.stride - 1 : 0) + own.stride) / own.stride;
    // The last window must start before the padding.
    if ((own.output - 1) * own.stride >= own.input + own.padding) --own.output;
    ++i;
  }
  return all;
}

// Over the last two dimensions.
Expr PoolImages(AtenCall& c, const Expr& x, const Windows& down, const Windows& across) {
  const bool adapts = down.size == 0 || across.size == 0;
  const Expr images =
      x.rank() == 4 ? x : Reshape(x, {x.rank() > 2 ? x.size(0) : 1, -1, x.size(-2), x.size(-1)});
  const Expr pooled = Apply(
      "pool2d", images,
      {{"pooling_type", c.op().find("max") != std::string::npos ? "max" : "avg"},
       {"adaptive", adapts},
       {"ksize", adapts ? Ints{down.output, across.output} : Ints{down.size, across.size}},
       {"strides", Ints{down.stride, across.stride}},
       {"paddings",
        adapts ? Ints{0, 0}
               : Ints{down.padding, down.PaddingAfter(), across.padding, across.PaddingAfter()}},
       {"exclusive", !c.Flag("count_include_pad", true)}});
  Shape shape = x.ShapeWith(-2, down.output);
  shape.back() = across.output;
  return Reshape(pooled, shape);
}

Expr Pool(AtenCall& c, const std::vector<Windows>& all) {
  if (all.size() == 1) return Squeeze(PoolImages(c, Unsqueeze(c.Self(), -2), {}, all[0]), -2);
  Expr x = PoolImages(c, c.Self(), all.end()[-2], all.back());
  if (all.size() == 2) return x;
  const int64_t area = x.size(-2) * x.size(-1);
  return Regroup(PoolImages(c, Regroup(x, -2, -1, {area}), all[0], {area, area}), -1, -1,
                 {x.size(-2), x.size(-1)});
}

Expr AveragePool(AtenCall& c) {
  const std::vector<Windows> all = WindowsOf(c);
  Expr means = Pool(c, all);
  if (!c.Has("divisor_override")) return means;
  for (int dim = -static_cast<int>(all.size()); const Windows& own : all) {
    Reals counts(own.output);
    for (int64_t i = 0; i < own.output; ++i) {
      counts[i] =
          static_cast<double>(c.Flag("count_include_pad", true)
                                  ? std::min(own.size, own.input + 2 * own.padding - i * own.stride)
                                  : std::ssize(own.Covered(i)));
    }
    means = means * Along(c.builder().Floats(counts, {own.output}), dim++, means.rank());
  }
  return means / c.Real("divisor_override");
}

// The maxima and their places. Only dilated windows and the places need the gathers.
Exprs MaxPool(AtenCall& c) {
  const std::vector<Windows> all = WindowsOf(c);
  const bool dilates =
      std::ranges::any_of(all, [](const Windows& own) { return own.dilation > 1; });
  Expr x = c.Self();
  const Shape space(x.shape().end() - std::ssize(all), x.shape().end());
  Expr places = Expand(Reshape(c.builder().Arange(Elements(space)), space), x.shape());
  for (int dim = x.rank() - 1; const Windows& own : std::vector(all.rbegin(), all.rend())) {
    const int64_t longest =
        own.size > 0 ? own.size : CeilDiv(own.input, std::max<int64_t>(own.output, 1)) + 1;
    Require(Elements(Shape{longest, own.output}) <= 1 << 24, "its windows are too large");
    Ints table;
    for (int64_t i = 0; i < own.output; ++i) {
      Ints covered = own.Covered(i);
      covered.resize(longest, covered.back());
      table.insert(table.end(), covered.begin(), covered.end());
    }
    const Expr windows = c.builder().Indices(table, {own.output, longest});
    const Expr candidates = IndexSelect(x, dim, windows);
    const Expr best = ArgExtreme(candidates, true, dim + 1);
    x = Squeeze(Gather(candidates, dim + 1, best), dim + 1);
    places = Squeeze(Gather(IndexSelect(places, dim, windows), dim + 1, best), dim + 1);
    --dim;
  }
  return {dilates ? x : Pool(c, all), places};
}

Expr MaxUnpool(AtenCall& c) {
  c.Ignore({"stride", "padding"});
  const Shape space = c.IntList("output_size");
  const Expr values = Regroup(c.Self(), -std::ssize(space), -1, {-1});
  const Expr zeros =
      Expand(FullLike(Slice(values, -1, 0, 1), 0), values.ShapeWith(-1, Elements(space)));
  return Regroup(Scatter(zeros, -1, Reshape(c.Tensor("indices"), values.shape()), values, "assign"),
                 -1, -1, space);
}

}  // namespace

void AddPooling(AtenLowerings& ops) {
  ops.Add(
      "avg_pool1d avg_pool2d avg_pool3d adaptive_avg_pool1d adaptive_avg_pool2d "
      "adaptive_avg_pool3d _adaptive_avg_pool2d _adaptive_avg_pool3d",
      AveragePool);
  ops.Add(
      "max_pool1d max_pool2d max_pool3d max_pool1d_with_indices max_pool2d_with_indices "
      "max_pool3d_with_indices "
      "adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d",
      MaxPool);
  ops.Add("max_unpool2d max_unpool3d", MaxUnpool);
}

}  // namespace shakedown::aten
