// Lowers fused, three-dimensional and deformable convolutions, and the kinds of pooling that we
// lack.

#include <algorithm>
#include <cmath>

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

// The zeros before and after each spatial dimension.
struct SpatialPadding {
  SpatialPadding(const PaddleCall& c, const Expr& x, const Ints& window, const Ints& strides) {
    const std::string algorithm = c.Text("padding_algorithm", "EXPLICIT");
    Require(algorithm == "EXPLICIT" || algorithm == "SAME" || algorithm == "VALID",
            "there is no padding algorithm '{}'", algorithm);
    const auto count = static_cast<int>(window.size());
    const bool has_both = std::ssize(c.IntList("paddings")) == int64_t{2} * count;
    const Ints given = c.Sizes("paddings", has_both ? 2 * count : count, 0);
    for (size_t i = 0; i < window.size(); ++i) {
      const int64_t size = x.shape().at(2 + i);
      const int64_t total =
          algorithm == "SAME"
              ? std::max<int64_t>((CeilDiv(size, strides[i]) - 1) * strides[i] + window[i] - size,
                                  0)
              : 0;
      before.push_back(algorithm == "EXPLICIT" ? given[has_both ? 2 * i : i] : total / 2);
      after.push_back(algorithm == "EXPLICIT" ? given[has_both ? 2 * i + 1 : i]
                                              : total - total / 2);
    }
  }

  Ints before;
  Ints after;
};

bool IsFusedConvolution(const PaddleCall& c) {
  return c.op() == "fused_conv2d" || c.Has("Bias") || c.Has("ResidualData") ||
         !c.Text("fuse_activation").empty() || c.Flag("fuse_relu") || c.Flag("fuse_brelu");
}

// The inference passes fold a bias, a residual and an activation into the convolution.
Expr FusedConvolution(PaddleCall& c) {
  const bool transposed = c.op().ends_with("transpose");
  Expr result = c.Plain(transposed ? "conv2d_transpose" : "conv2d",
                        {{"Input", c.In("Input").id()}, {"Filter", c.In("Filter").id()}},
                        {{"fuse_activation", ""},
                         {"fuse_relu", false},
                         {"fuse_brelu", false},
                         {"fuse_residual_connection", false}})[0];
  if (c.Has("Bias")) result = result + Along(c.In("Bias"), c.ChannelsLast() ? -1 : 1, 4);
  if (c.Flag("fuse_residual_connection")) result = result + c.In("ResidualData");
  if (c.Flag("fuse_brelu"))
    return Apply("relu6", result, {{"threshold", c.Real("fuse_brelu_threshold", 6)}});
  return FusedActivation(c, c.Flag("fuse_relu") ? "relu" : c.Text("fuse_activation"), result);
}

Expr ConvolveVolumes(PaddleCall& c) {
  Expr x = ToChannelsFirst(c, c.In("Input"));
  const Expr filter = c.In("Filter");
  Require(x.rank() == 5 && filter.rank() == 5, "its input and its filter must have 5 dimensions");
  const Ints strides = c.Sizes("strides", 3, 1);
  const SpatialPadding padding(c, x, Ints(filter.shape().begin() + 2, filter.shape().end()),
                               strides);
  const bool transposed = c.op() == "conv3d_transpose";
  for (int i = 0; i < 3 && !transposed; ++i) x = Pad(x, 2 + i, padding.before[i], padding.after[i]);
  const Ints dilations =
      c.Text("padding_algorithm") == "SAME" ? Ints(3, 1) : c.Sizes("dilations", 3, 1);
  x = CallAten("convolution", {{"input", x},
                               {"weight", filter},
                               {"stride", strides},
                               {"dilation", dilations},
                               {"groups", c.Size("groups")},
                               {"transposed", transposed}});
  for (int i = 0; i < 3 && transposed; ++i) {
    const int64_t natural = x.size(2 + i) - padding.before[i] - padding.after[i];
    const int64_t extra = c.IntList("output_size").empty()
                              ? c.Sizes("output_padding", 3, 0)[i]
                              : c.Sizes("output_size", 3, 1)[i] - natural;
    Require(extra >= 0 && extra < std::max(strides[i], dilations[i]),
            "the output's size does not fit its strides");
    x = Pad(x, 2 + i, -padding.before[i], extra - padding.after[i]);
  }
  return FromChannelsFirst(c, x);
}

// It samples the input where each tap has moved to, and multiplies the samples by the filter.
Expr DeformableConvolution(PaddleCall& c) {
  const Expr x = c.In("Input");
  const Expr filter = c.In("Filter");
  const Expr offsets = c.In("Offset");
  Require(x.rank() == 4 && filter.rank() == 4 && offsets.rank() == 4,
          "its tensors must have 4 dimensions");
  const int64_t sets = x.size(0) * c.Size("deformable_groups");
  const int64_t groups = c.Size("groups");
  const Expr shifts =
      Reshape(offsets, {sets, filter.size(2), filter.size(3), 2, offsets.size(2), offsets.size(3)});
  Exprs grid(2);
  for (int i = 0; i < 2; ++i) {
    const int64_t stride = c.Sizes("strides", 2, 1)[i];
    const int64_t dilation = c.Sizes("dilations", 2, 1)[i];
    const int64_t padding = c.Sizes("paddings", 2, 0)[i];
    const int64_t stops =
        (x.size(2 + i) + 2 * padding - (filter.size(2 + i) - 1) * dilation - 1) / stride + 1;
    Require(stops == offsets.size(2 + i), "Offset has {} places where the output has {}",
            offsets.size(2 + i), stops);
    const Expr regular =
        Along(c.builder().Arange(filter.size(2 + i)) * static_cast<double>(dilation), 1 + i, 5) +
        Along(c.builder().Arange(stops) * static_cast<double>(stride), 3 + i, 5) -
        static_cast<double>(padding);
    const auto size = static_cast<double>(x.size(2 + i));
    grid[1 - i] =
        Reshape(Affine(Select(shifts, 3, i) + regular, 2 / size, 1 / size - 1), {sets, 1, -1, 1});
  }
  Expr samples = CallAten("grid_sampler", {{"input", Reshape(x, {sets, -1, x.size(2), x.size(3)})},
                                           {"grid", Cat(grid, 3)},
                                           {"interpolation_mode", int64_t{0}},
                                           {"padding_mode", int64_t{0}}});
  if (c.Has("Mask")) samples = samples * Reshape(c.In("Mask"), {sets, 1, 1, -1});
  const Expr columns = Reshape(samples, {x.size(0), groups, -1, offsets.size(2) * offsets.size(3)});
  return Reshape(Matmul(Reshape(filter, {groups, -1, columns.size(2)}), columns),
                 offsets.ShapeWith(1, filter.size(0)));
}

// A window's mean or maximum can be taken over the height and the width first, and then the depth.
Expr PoolVolumes(PaddleCall& c) {
  const Expr x = ToChannelsFirst(c, c.In());
  Require(x.rank() == 5, "its input must have 5 dimensions");
  const bool adapts = c.Flag("adaptive") || c.Flag("global_pooling");
  const Ints window = c.Flag("global_pooling") ? Ints(3, 1) : c.Sizes("ksize", 3, 1);
  const Ints strides = c.Sizes("strides", 3, 1);
  const SpatialPadding padding(c, x, window, strides);
  const auto pool = [&](const Expr& images, const Ints& size, const Ints& steps,
                        const Ints& zeros) {
    return c.Plain("pool2d", {{"X", images.id()}},
                   {{"ksize", size},
                    {"strides", steps},
                    {"paddings", adapts ? Ints{0, 0} : zeros},
                    {"adaptive", adapts},
                    {"global_pooling", false},
                    {"data_format", "NCHW"},
                    {"padding_algorithm", "EXPLICIT"}})[0];
  };
  const Expr slices =
      pool(Regroup(x, 1, 2, {-1}), {window[1], window[2]}, {strides[1], strides[2]},
           {padding.before[1], padding.after[1], padding.before[2], padding.after[2]});
  const int64_t area = slices.size(2) * slices.size(3);
  const Expr pooled =
      pool(Regroup(slices, 1, 3, {x.size(1), x.size(2), area}), {window[0], adapts ? area : 1},
           {strides[0], 1}, {padding.before[0], padding.after[0], 0, 0});
  return FromChannelsFirst(c, Regroup(pooled, 3, 3, {slices.size(2), slices.size(3)}));
}

void MaxPoolWithPlaces(PaddleCall& c) {
  const Expr x = c.In();
  const int count = c.op() == "max_pool2d_with_index" ? 2 : 3;
  Require(x.rank() == count + 2, "its input must have {} dimensions", count + 2);
  const Ints window = c.Flag("global_pooling") ? Ints(count, 1) : c.Sizes("ksize", count, 1);
  const Exprs results = c.Flag("adaptive") || c.Flag("global_pooling")
                            ? CallAtenForAll(fmt::format("adaptive_max_pool{}d", count),
                                             {{"self", x}, {"output_size", window}})
                            : CallAtenForAll(fmt::format("max_pool{}d", count),
                                             {{"self", x},
                                              {"kernel_size", window},
                                              {"stride", c.Sizes("strides", count, 1)},
                                              {"padding", c.Sizes("paddings", count, 0)},
                                              {"dilation", c.Sizes("dilations", count, 1)},
                                              {"ceil_mode", c.Flag("ceil_mode")}});
  c.Set("Out", results[0]);
  c.Set("Mask", Cast(results[1], DType::kInt32));
}

Expr PowerPool(PaddleCall& c) {
  const double power = c.Real("norm_type", 2);
  Require(power != 0 && std::isfinite(power), "norm_type cannot be {}", power);
  const Ints window = c.Sizes("ksize", 2, 1);
  // Padding adds nothing to the sum, but a window that passes it has a smaller divisor in pool2d.
  const auto mean = [&](const Expr& x) {
    return c.Plain("pool2d", {{"X", x.id()}}, {{"pooling_type", "avg"}, {"exclusive", true}})[0];
  };
  const Expr x = ToChannelsFirst(c, c.In());
  const SpatialPadding padding(c, x, window, c.Sizes("strides", 2, 1));
  Expr sums = ToChannelsFirst(c, mean(Pow(c.In(), power)));
  for (int i = 0; i < 2; ++i) {
    const Expr starts = Affine(c.builder().Arange(sums.size(2 + i)),
                               static_cast<double>(c.Sizes("strides", 2, 1)[i]),
                               -static_cast<double>(padding.before[i]));
    sums = sums * Along(AtMost(starts + static_cast<double>(window[i]),
                               static_cast<double>(x.size(2 + i))) -
                            AtLeast(starts, 0),
                        2 + i, 4);
  }
  return FromChannelsFirst(c, Pow(sums, 1 / power));
}

Expr Unpool(PaddleCall& c) {
  const int count = c.op() == "unpool" ? 2 : 3;
  Require(c.In().rank() == count + 2, "its input must have {} dimensions", count + 2);
  return CallAten("max_unpool2d", {{"self", c.In()},
                                   {"indices", c.In("Indices")},
                                   {"output_size", c.Sizes("output_size", count, 1)}});
}

}  // namespace

void AddConvolutionLowerings(PaddleLowerings& ops) {
  ops.Add("conv2d depthwise_conv2d conv2d_transpose fused_conv2d",
          PaddleLowering{PaddleLowerings::Giving(FusedConvolution, "Output"), IsFusedConvolution});
  ops.Add("conv3d conv3d_transpose", ConvolveVolumes, "Output");
  ops.Add("deformable_conv deformable_conv_v1", DeformableConvolution, "Output");
  ops.Add("pool3d", PoolVolumes);
  ops.Add("max_pool2d_with_index max_pool3d_with_index", PaddleLowering{MaxPoolWithPlaces});
  ops.Add("lp_pool2d", PowerPool);
  ops.Add("unpool unpool3d", Unpool);
}

}  // namespace shakedown
