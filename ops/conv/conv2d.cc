#include "ops/conv/conv2d.h"

#include "graph/gradient_builder.h"
#include "ops/conv/family.h"

namespace shakedown {
namespace {

bool IsTransposed(const OpView& op) { return op.def().name == "conv2d_transpose"; }

TensorType ConvOutputType(const Inference& op) {
  op.RequireFloat("Input");
  op.RequireRank("Filter", 4);
  op.RequireType("Filter", {op.Type("Input").dtype, op.Dims("Filter")});
  return {op.Type("Input").dtype, ConvShape::Of(op).output.shape()};
}

void InferGrad(Inference& op) {
  op.RequireType("Output@GRAD", ConvOutputType(op));
  op.Set("Input@GRAD", op.Type("Input"));
  op.Set("Filter@GRAD", op.Type("Filter"));
}

ShardingRule ConvSharding(const OpView& op) {
  const ConvShape shape = ConvShape::Of(op);
  const char in = shape.groups == 1 ? 'c' : '.';
  const char out = shape.groups == 1 ? 'o' : '.';
  const std::string input = shape.input.Subscripts('n', in);
  const std::string output = shape.output.Subscripts('n', out);
  const std::string filter = {out, in, '.', '.'};
  return {{{"Input", input},
           {"Input@GRAD", input},
           {"Filter", filter},
           {"Filter@GRAD", filter},
           {"Output", output},
           {"Output@GRAD", output}}};
}

// Each of the op's outputs costs one convolution.
double Flops(const OpView& op) {
  const ConvShape shape = ConvShape::Of(op);
  const int64_t places = shape.output.batch * shape.output.size[0] * shape.output.size[1];
  return 2.0 * static_cast<double>(places) * static_cast<double>(op.Size("Filter")) *
         static_cast<double>(Flatten(op.op().outputs).size());
}

}  // namespace

std::vector<ConvPass> PassesOf(const OpView& op) {
  if (op.Has("Output")) return {IsTransposed(op) ? ConvPass::kInputGradient : ConvPass::kForward};
  std::vector<ConvPass> passes;
  if (op.Has("Filter@GRAD")) passes.push_back(ConvPass::kFilterGradient);
  if (op.Has("Input@GRAD")) passes.push_back(ConvPass::kInputGradient);
  return passes;
}

std::array<const char*, 3> SlotsOf(const OpView& op, ConvPass pass) {
  if (IsTransposed(op)) return {"Output", "Filter", "Input"};
  return {pass == ConvPass::kInputGradient ? "Input@GRAD" : "Input",
          pass == ConvPass::kFilterGradient ? "Filter@GRAD" : "Filter",
          pass == ConvPass::kForward ? "Output" : "Output@GRAD"};
}

ConvShape ConvShape::Of(const OpView& op) {
  const Shape& filter = op.Dims("Filter");
  if (IsTransposed(op)) return Transposed(op, op.Dims("Input"), filter);
  ConvShape shape{.input = Images::Of(op, "Input"), .groups = op.Int("groups")};
  Require(shape.groups >= 1 && filter[0] % shape.groups == 0 &&
              shape.input.channels % shape.groups == 0 &&
              shape.input.channels / shape.groups == filter[1],
          "filter {} in {} group(s) does not fit {} input channel(s)", ToString(filter),
          shape.groups, shape.input.channels);
  shape.slides = SlidesOf(op, shape.input, {filter[2], filter[3]});
  shape.output = {shape.input.channels_last,
                  shape.input.batch,
                  filter[0],
                  {shape.slides[0].stops, shape.slides[1].stops}};
  return shape;
}

void DefineConv2d(OpRegistry& ops) {
  OpDef def{.name = "conv2d",
            .older_names = {"depthwise_conv2d"},
            .inputs = {"Input", "Filter"},
            .outputs = {"Output"},
            .defaults = {{"strides", Ints{1, 1}},
                         {"paddings", Ints{0, 0}},
                         {"padding_algorithm", "EXPLICIT"},
                         {"dilations", Ints{1, 1}},
                         {"groups", 1},
                         {"data_format", "NCHW"}},
            .fixed = {{"fuse_relu", false},
                      {"fuse_brelu", false},
                      {"fuse_activation", ""},
                      {"fuse_relu_before_depthwise_conv", false},
                      {"fuse_residual_connection", false}},
            .infer = [](Inference& op) { op.Set("Output", ConvOutputType(op)); },
            .gradient = UseGradOp,
            .sharding = ConvSharding,
            .flops = Flops,
            .precision = Precision::kLow,
            .traits = {Trait::kContraction}};
  ops.Add(def);

  def.name = "conv2d_grad";
  def.older_names = {"depthwise_conv2d_grad"};
  def.inputs.emplace_back("Output@GRAD");
  def.outputs = {Slot("Input@GRAD").Optional(), Slot("Filter@GRAD").Optional()};
  def.infer = InferGrad;
  def.gradient = {};
  ops.Add(def);
}

}  // namespace shakedown
