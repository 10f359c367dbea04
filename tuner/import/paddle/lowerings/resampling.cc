// Lowers interpolation in one and three dimensions, bicubic interpolation, and grid sampling.

#include <algorithm>
#include <span>

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

// The size of each spatial dimension afterwards, and its scale, which is 0 where a size is given.
struct ResizeTarget {
  ResizeTarget(const PaddleCall& c, const Expr& x) : sizes(c.IntList("size_list")) {
    const size_t count = x.shape().size() - 2;
    if (sizes.empty())
      scales = c.op().ends_with("_v2") ? c.RealList("scale") : Reals{c.Real("scale", 0)};
    if (scales.size() <= 1) scales.resize(count, scales.empty() ? 0 : std::max(scales[0], 0.0));
    Require(scales.size() == count, "scale must have {} numbers", count);
    if (sizes.empty()) sizes = c.IntList("out_size");
    for (size_t i = sizes.size(); i < count; ++i) {
      const float scaled = static_cast<float>(x.shape()[2 + i]) * static_cast<float>(scales[i]);
      sizes.push_back(scales[i] > 0 ? static_cast<int64_t>(std::min(scaled, 0x1p60F))
                                    : c.Int(fmt::format("out_{}", "dhw"[3 - count + i]), 0));
    }
    Require(sizes.size() == count && std::ranges::min(sizes) > 0, "it cannot resize to {}",
            ToString(sizes));
    // The ops of Paddle 1 use a scale only for the size, and any op copies an input that keeps its
    // size.
    if (!c.op().ends_with("_v2") || std::ranges::equal(sizes, std::span(x.shape()).subspan(2)))
      scales.assign(count, 0);
  }

  Ints sizes;
  Reals scales;
};

// Along one dimension, with the arithmetic of our op for images.
Expr ResizeAlong(PaddleCall& c, const Expr& x, int dim, int64_t size, double scale) {
  const bool nearest = c.op().starts_with("nearest");
  const int64_t columns = Elements(x.shape(), dim + 1, x.rank());
  const Expr resized = Apply(nearest ? "nearest_interp_v2" : "bilinear_interp_v2",
                             Reshape(x, {x.size(0), -1, x.size(dim), columns}),
                             {{"out_size", Ints{size, columns}},
                              {"scale", scale > 0 ? Reals{scale, 1} : Reals()},
                              {"align_corners", c.Flag("align_corners", true)},
                              {"align_mode", c.Int("align_mode", 1)}});
  return Reshape(resized, x.ShapeWith(dim, size));
}

Expr Resize(PaddleCall& c) {
  Expr x = ToChannelsFirst(c, c.In());
  Require(x.rank() >= 3 && x.rank() <= 5, "its input must have from 3 to 5 dimensions");
  const ResizeTarget target(c, x);
  if (c.op().starts_with("bicubic")) {
    Require(x.rank() == 4, "its input must have 4 dimensions");
    return FromChannelsFirst(
        c, CallAten("upsample_bicubic2d", {{"self", x},
                                           {"output_size", target.sizes},
                                           {"align_corners", c.Flag("align_corners", true)},
                                           {"scales_h", target.scales[0]},
                                           {"scales_w", target.scales[1]}}));
  }
  for (int dim = 2; dim < x.rank(); ++dim)
    x = ResizeAlong(c, x, dim, target.sizes[dim - 2], target.scales[dim - 2]);
  return FromChannelsFirst(c, x);
}

int64_t PlaceAmong(const PaddleCall& c, const std::string& attribute, const Strings& choices) {
  const std::string choice = c.Text(attribute, choices[0]);
  const auto found = std::ranges::find(choices, choice);
  Require(found != choices.end(), "there is no {} '{}'", attribute, choice);
  return found - choices.begin();
}

// The grid that picks the same pixels from an image with its padding. A grid lists the width first.
Expr GridOfPadded(PaddleCall& c, const Expr& x, const Expr& grid) {
  const double ends = c.Flag("align_corners", true) ? 1 : 0;
  Exprs shares;
  for (int dim = x.rank() - 1; dim >= 2; --dim) {
    const Expr length = Cast(Reshape(c.bounds().Length(x, dim), {1}), grid.dtype());
    shares.push_back((length - ends) / std::max(static_cast<double>(x.size(dim)) - ends, 1.0));
  }
  return (grid + 1) * Cat(shares, 0) - 1;
}

// Each place of the grid is sampled alone, so its sizes may depend on the data.
Expr SampleGrid(PaddleCall& c) {
  Expr x = c.In();
  Expr grid = c.In("Grid");
  const Exprs own = c.bounds().LengthsOf(x);
  Exprs lengths = c.bounds().LengthsOf(grid);
  Require(x.rank() >= 3 && x.rank() == grid.rank(), "X and Grid must have one rank");
  if (lengths.back() || own[1])
    Fail(ErrorType::kUnimplemented, "the channels cannot depend on the data");
  const Exprs batches = {c.bounds().Length(x, 0), c.bounds().Length(grid, 0)};
  if (std::any_of(own.begin() + 2, own.end(), [](const Expr& length) { return bool{length}; })) {
    if (c.Text("padding_mode", "zeros") != "zeros")
      Fail(ErrorType::kUnimplemented,
           "an image whose size depends on the data needs padding_mode zeros");
    grid = GridOfPadded(c, x, grid);
    x = c.bounds().Masked(x, 0);
  }
  if (own[0] || lengths[0]) {
    lengths[0] = c.bounds().Agreed(batches[0], batches[1]);
    const int64_t batch = std::min(x.size(0), grid.size(0));
    x = Slice(x, 0, 0, batch);
    grid = Slice(grid, 0, 0, batch);
  }
  lengths.pop_back();
  lengths.insert(lengths.begin() + 1, Expr());
  const Expr samples =
      CallAten("grid_sampler",
               {{"input", x},
                {"grid", grid},
                {"interpolation_mode", PlaceAmong(c, "mode", {"bilinear", "nearest"})},
                {"padding_mode", PlaceAmong(c, "padding_mode", {"zeros", "border", "reflection"})},
                {"align_corners", c.Flag("align_corners", true)}});
  return c.bounds().WithLengths(samples, lengths);
}

}  // namespace

void AddResamplingLowerings(PaddleLowerings& ops) {
  ops.Add(
      "linear_interp linear_interp_v2 trilinear_interp trilinear_interp_v2 bicubic_interp "
      "bicubic_interp_v2",
      Resize);
  ops.Add("nearest_interp_v2",
          PaddleLowering{PaddleLowerings::Giving(Resize),
                         [](const PaddleCall& c) { return c.TypeOf("X").rank() != 4; }});
  ops.Add("grid_sampler", PaddleLowering{PaddleLowerings::Giving(SampleGrid, "Output"), {}, true});
  ops.Add(
      "affine_grid",
      [](PaddleCall& c) {
        return CallAten("affine_grid_generator",
                        {{"theta", c.In("Theta")},
                         {"size", c.IntList("output_shape")},
                         {"align_corners", c.Flag("align_corners", true)}});
      },
      "Output");
}

}  // namespace shakedown
