// Lowers convolutions in one to three dimensions to ours in two, and unfold and fold.
#include <algorithm>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

// One entry for each spatial dimension.
struct Convolution {
  Ints strides;
  Ints dilations;
  Ints before;
  Ints after;
  Ints output_padding;
  int64_t groups = 1;
  bool transposed = false;

  // In the last two dimensions.
  Expr OnImages(const Expr& x, const Expr& weight) const {
    const auto last = [](const Ints& list) { return Ints(list.end() - 2, list.end()); };
    Attributes attributes = {
        {"strides", last(strides)},
        {"dilations", last(dilations)},
        {"groups", groups},
        {"paddings", Ints{last(before)[0], last(after)[0], before.back(), after.back()}}};
    if (transposed) attributes["output_padding"] = last(output_padding);
    return x.builder().Emit(transposed ? "conv2d_transpose" : "conv2d",
                            {{"Input", x.id()}, {"Filter", weight.id()}}, attributes);
  }

  // The depth joins the batch, and the filter's depth joins the channels.
  Expr OnVolumes(const Expr& x, const Expr& weight) const {
    const int64_t taps = weight.size(2);
    const int64_t reach = (taps - 1) * dilations[0] + 1;
    const auto on_slices = [&](const Expr& slices) {
      const Expr result =
          OnImages(Regroup(MoveDim(slices, 2, 1), 0, 1, {-1}), Regroup(weight, 1, 2, {-1}));
      return MoveDim(Regroup(result, 0, 0, {x.size(0), -1}), 1, 2);
    };
    if (!transposed) {
      const Expr padded = Pad(x, 2, before[0], after[0]);
      const Expr places = WindowPlaces(x.builder(), (padded.size(2) - reach) / strides[0] + 1, taps,
                                       strides[0], dilations[0]);
      return on_slices(Regroup(IndexSelect(padded, 2, Transpose(places, 0, 1)), 1, 2, {-1}));
    }
    const Expr parts = Regroup(on_slices(x), 1, 2, {-1, taps * x.size(2)});
    const Expr places =
        Transpose(WindowPlaces(x.builder(), x.size(2), taps, strides[0], dilations[0]), 0, 1);
    const Expr zeros = Expand(FullLike(Slice(parts, 2, 0, 1), 0),
                              parts.ShapeWith(2, (x.size(2) - 1) * strides[0] + reach));
    return Pad(PutAt(zeros, 2, places, parts, "add"), 2, -before[0], output_padding[0] - after[0]);
  }
};

Convolution ConvolutionOf(AtenCall& c, const Expr& weight) {
  const int count = weight.rank() - 2;
  Require(count >= 1 && count <= 3, "its weight must have from 3 to 5 dimensions");
  Convolution conv{.strides = c.Sizes("stride", count, {1}),
                   .dilations = c.Sizes("dilation", count, {1}),
                   .output_padding = c.Sizes("output_padding", count, {0}),
                   .groups = c.Int("groups", 1),
                   .transposed = c.Flag("transposed", c.op().starts_with("conv_transpose"))};
  Require(std::ranges::min(conv.strides) > 0 && weight.size(2) < INT32_MAX,
          "its strides must be positive");
  conv.before = conv.after =
      c.overload() == "padding" ? Ints(count) : c.Sizes("padding", count, {0});
  for (int i = 0; i < count && c.Text("padding") == "same"; ++i) {
    const int64_t total = Elements(Shape{conv.dilations[i], weight.size(2 + i) - 1});
    conv.before[i] = total / 2;
    conv.after[i] = total - total / 2;
  }
  if (count > 1) return conv;
  for (Ints* const list : {&conv.strides, &conv.dilations}) list->insert(list->begin(), 1);
  for (Ints* const list : {&conv.before, &conv.after, &conv.output_padding})
    list->insert(list->begin(), 0);
  return conv;
}

Expr Convolve(AtenCall& c) {
  const Expr weight = c.Tensor("weight");
  const Convolution conv = ConvolutionOf(c, weight);
  const bool has_batch = c.Self().rank() == weight.rank();
  const Expr x = has_batch ? c.Self() : Unsqueeze(c.Self(), 0);
  Expr result = weight.rank() == 3
                    ? Squeeze(conv.OnImages(Unsqueeze(x, 2), Unsqueeze(weight, 2)), 2)
                : weight.rank() == 4 ? conv.OnImages(x, weight)
                                     : conv.OnVolumes(x, weight);
  if (c.Has("bias")) result = result + Along(c.Tensor("bias"), 1, result.rank());
  return has_batch ? result : Squeeze(result, 0);
}

// The places [window height, window width, rows, columns] of the windows in a padded image.
Expr PlacesOfPatches(AtenCall& c, const Ints& padded) {
  const Ints window = c.Sizes("kernel_size", 2);
  const Ints dilations = c.Sizes("dilation", 2);
  const Ints strides = c.Sizes("stride", 2);
  Exprs places;
  for (int i = 0; i < 2; ++i) {
    Require(strides[i] > 0, "its strides must be positive");
    const int64_t count = (padded[i] - (window[i] - 1) * dilations[i] - 1) / strides[i] + 1;
    const Expr along =
        Transpose(WindowPlaces(c.builder(), count, window[i], strides[i], dilations[i]), 0, 1);
    places.push_back(
        Reshape(along, i == 0 ? Shape{window[i], 1, count, 1} : Shape{1, window[i], 1, count}));
  }
  return places[0] * static_cast<double>(padded[1]) + places[1];
}

Expr ImageToColumns(AtenCall& c) {
  const Ints padding = c.Sizes("padding", 2);
  const Expr x = Pad(Pad(c.Self(), -2, padding[0], padding[0]), -1, padding[1], padding[1]);
  const Expr patches =
      IndexSelect(Regroup(x, -2, -1, {-1}), -1, PlacesOfPatches(c, {x.size(-2), x.size(-1)}));
  return Regroup(patches, -5, -1, {-1, patches.size(-2) * patches.size(-1)});
}

Expr ColumnsToImage(AtenCall& c) {
  const Ints padding = c.Sizes("padding", 2);
  Ints padded = c.Sizes("output_size", 2);
  for (int i = 0; i < 2; ++i) padded[i] += 2 * padding[i];
  const Expr places = PlacesOfPatches(c, padded);
  const Expr values = Regroup(c.Self(), -2, -1, {-1, places.elements()});
  const Expr zeros =
      Expand(FullLike(Slice(values, -1, 0, 1), 0), values.ShapeWith(-1, Elements(padded)));
  const Expr images = Regroup(PutAt(zeros, -1, places, values, "add"), -1, -1, padded);
  return Pad(Pad(images, -2, -padding[0], -padding[0]), -1, -padding[1], -padding[1]);
}

}  // namespace

void AddConvolutions(AtenLowerings& ops) {
  ops.Add("convolution conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d",
          Convolve);
  ops.Add("im2col", ImageToColumns);
  ops.Add("col2im", ColumnsToImage);
}

}  // namespace shakedown::aten
