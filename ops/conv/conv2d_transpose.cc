#include "graph/gradient_builder.h"
#include "ops/conv/conv2d.h"
#include "ops/conv/family.h"

namespace shakedown {
namespace {

void InferTransposed(Inference& op) {
  op.RequireFloat("Input");
  op.RequireType("Filter", {op.Type("Input").dtype, op.Dims("Filter")});
  op.Set("Output", {op.Type("Input").dtype, ConvShape::Of(op).input.shape()});
}

// The op is the input gradient of a convolution, so its own gradients are that one's other passes.
void TransposedGradient(GradientBuilder& g) {
  const ConvShape shape = ConvShape::Transposed(g, g.Dims("Input"), g.Dims("Filter"));
  const auto& [down, across] = shape.slides;
  const Attributes attributes = {
      {"strides", g.IntList("strides")},
      {"paddings", Ints{down.pad_before, down.pad_after, across.pad_before, across.pad_after}},
      {"dilations", Ints{down.dilation, across.dilation}},
      {"groups", shape.groups},
      {"data_format", g.String("data_format")}};
  Arguments inputs = {{"Input", g.Grad("Output")}, {"Filter", g.Forward("Filter")}};
  if (g.Wants("Input")) g.Set("Input", g.Emit("conv2d", inputs, attributes));
  if (!g.Wants("Filter")) return;
  inputs.emplace_back("Output@GRAD", g.Forward("Input"));
  g.Set("Filter",
        g.builder().Add("conv2d_grad", inputs, attributes, {"Filter@GRAD"}).Operand("Filter@GRAD"));
}

ShardingRule TransposedSharding(const OpView& op) {
  const ConvShape shape = ConvShape::Of(op);
  const char in = shape.groups == 1 ? 'c' : '.';
  const char out = shape.groups == 1 ? 'o' : '.';
  return {{{"Input", shape.output.Subscripts('n', in)},
           {"Filter", {in, out, '.', '.'}},
           {"Output", shape.input.Subscripts('n', out)}}};
}

double TransposedFlops(const OpView& op) {
  const int64_t places = op.Size("Input") / op.Dims("Filter")[0];
  return 2.0 * static_cast<double>(places) * static_cast<double>(op.Size("Filter"));
}

}  // namespace

ConvShape ConvShape::Transposed(const AttributeView& op, const Shape& input, const Shape& filter) {
  ConvShape shape{.output = Images::Of(op.String("data_format"), input),
                  .groups = op.Int("groups")};
  Require(filter.size() == 4 && filter[0] == shape.output.channels && shape.groups >= 1 &&
              filter[0] % shape.groups == 0,
          "filter {} in {} group(s) does not fit {} input channel(s)", ToString(filter),
          shape.groups, shape.output.channels);
  shape.input = shape.output;
  shape.input.channels = filter[1] * shape.groups;
  const Ints& sizes = op.IntList("output_size");
  const Ints& extras = op.IntList("output_padding");
  Require(extras.empty() || extras.size() == 2, "output_padding must have 2 entries");
  for (int dim = 0; dim < 2; ++dim) {
    // Paddle works out "SAME" padding from the size of Input.
    Slide& slide = shape.slides[dim] =
        PaddedSlide(op, dim, shape.output.size[dim], filter[2 + dim]);
    slide.stops = shape.output.size[dim];
    const int64_t least = Elements(Shape{slide.stops - 1, slide.stride}) + slide.reach() -
                          slide.pad_before - slide.pad_after;
    const int64_t extra = !sizes.empty()   ? PairOfSizes(op, "output_size")[dim] - least
                          : extras.empty() ? 0
                                           : extras[dim];
    Require(extra >= 0 && extra < slide.stride && least + extra > 0,
            "the output must be {} long, or longer by less than the stride", least);
    shape.input.size[dim] = least + extra;
  }
  return shape;
}

// The filter is [in, out / groups, height, width].
void DefineConv2dTranspose(OpRegistry& ops) {
  ops.Add({.name = "conv2d_transpose",
           .older_names = {"depthwise_conv2d_transpose"},
           .inputs = {"Input", "Filter"},
           .outputs = {"Output"},
           .defaults = {{"strides", Ints{1, 1}},
                        {"paddings", Ints{0, 0}},
                        {"padding_algorithm", "EXPLICIT"},
                        {"dilations", Ints{1, 1}},
                        {"groups", 1},
                        {"output_padding", Ints()},
                        {"output_size", Ints()},
                        {"data_format", "NCHW"}},
           .fixed = {{"fuse_relu", false}, {"fuse_activation", ""}},
           .infer = InferTransposed,
           .gradient = TransposedGradient,
           .sharding = TransposedSharding,
           .flops = TransposedFlops,
           .precision = Precision::kLow,
           .traits = {Trait::kContraction}});
}

}  // namespace shakedown
