#include "ops/conv/pool2d.h"

#include <algorithm>

#include "graph/gradient_builder.h"
#include "ops/conv/family.h"

namespace shakedown {
namespace {

TensorType PoolOutputType(const Inference& op) {
  op.RequireFloat("X");
  return {op.Type("X").dtype, PoolShape::Of(op).output.shape()};
}

ShardingRule PoolSharding(const OpView& op) {
  const std::string rule = Images::Of(op, "X").Subscripts('n', 'c');
  return {{{"X", rule}, {"Out", rule}, {"X@GRAD", rule}, {"Out@GRAD", rule}}};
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
    // SpanAt multiplies these two.
    if (shape.adaptive) Elements(Shape{shape.input.size[dim], window[dim]});
    for (const int64_t index : {int64_t{0}, shape.output.size[dim] - 1}) {
      const Span span = shape.SpanAt(dim, index);
      Require(span.begin < span.end, "a window covers only padding");
    }
  }
  return shape;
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
            .infer = [](Inference& op) { op.Set("Out", PoolOutputType(op)); },
            .gradient = UseGradOp,
            .sharding = PoolSharding};
  ops.Add(def);

  def.name = "pool2d_grad";
  def.inputs = {"X", "Out", "Out@GRAD"};
  def.outputs = {"X@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Out", PoolOutputType(op));
    op.RequireType("Out@GRAD", PoolOutputType(op));
    op.Set("X@GRAD", op.Type("X"));
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace shakedown
