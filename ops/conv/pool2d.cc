#include "ops/conv/pool2d.h"

#include <algorithm>

#include "graph/gradient_builder.h"
#include "ops/conv/family.h"

namespace shakedown {
namespace {

TensorType OutputType(const Inference& op) {
  op.RequireFloat("X");
  return {op.Type("X").dtype, PoolShape::Of(op).output.shape()};
}

Labels LabelsOf(const OpView& op) {
  const std::string labels = Images::Of(op, "X").Labels('n', 'c');
  return {{{"X", labels}, {"Out", labels}, {"X@GRAD", labels}, {"Out@GRAD", labels}}};
}

}  // namespace

PoolShape PoolShape::Of(const OpView& op) {
  const std::string& type = op.String("pooling_type");
  Require(type == "max" || type == "avg", "pooling_type must be max or avg, not '{}'", type);
  const bool global = op.Bool("global_pooling");
  PoolShape shape{.input = Images::Of(op, "X"),
                  .output = Images::Of(op, "X"),
                  .takes_max = type == "max",
                  .adaptive = global || op.Bool("adaptive"),
                  .counts_padding = !op.Bool("exclusive")};
  const Ints window = global ? Ints{1, 1} : PairOfSizes(op, "ksize");
  if (!shape.adaptive) shape.slides = SlidesOf(op, shape.input, window);
  for (int dim = 0; dim < 2; ++dim) {
    shape.output.size[dim] = shape.adaptive ? window[dim] : shape.slides[dim].stops;
    for (const int64_t index : {int64_t{0}, shape.output.size[dim] - 1}) {
      const Span span = shape.SpanAt(dim, index);
      Require(span.begin < span.end, "a window covers only padding");
    }
  }
  return shape;
}

PoolShape::Span PoolShape::SpanAt(int dim, int64_t index) const {
  const int64_t size = input.size[dim];
  if (adaptive) {
    const int64_t begin = index * size / output.size[dim];
    const int64_t end = CeilDiv((index + 1) * size, output.size[dim]);
    return {begin, end, end - begin};
  }
  const Slide& slide = slides[dim];
  const int64_t start = index * slide.stride - slide.pad_before;
  // Paddle counts as much padding after the image as there is before it.
  const int64_t stop = std::min(start + slide.window, size + slide.pad_before);
  const int64_t begin = std::max<int64_t>(start, 0);
  const int64_t end = std::min(stop, size);
  return {begin, end, counts_padding ? stop - start : end - begin};
}

void DefinePool2d(OpRegistry& ops) {
  OpDef def{.name = "pool2d",
            .inputs = {"X"},
            .outputs = {"Out"},
            .defaults = {{"pooling_type", ""},
                         {"ksize", Ints()},
                         {"strides", Ints{1, 1}},
                         {"paddings", Ints{0, 0}},
                         {"padding_algorithm", "EXPLICIT"},
                         {"global_pooling", false},
                         {"adaptive", false},
                         {"exclusive", true},
                         {"ceil_mode", false},
                         {"data_format", "NCHW"}},
            .infer = [](Inference& op) { op.Set("Out", OutputType(op)); },
            .gradient = UseGradOp,
            .labels = LabelsOf};
  ops.Add(def);

  def.name = "pool2d_grad";
  def.inputs = {"X", "Out", "Out@GRAD"};
  def.outputs = {"X@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Out", OutputType(op));
    op.RequireType("Out@GRAD", OutputType(op));
    op.Set("X@GRAD", op.Type("X"));
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace shakedown
