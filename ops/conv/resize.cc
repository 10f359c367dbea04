#include "ops/conv/resize.h"

#include "graph/gradient_builder.h"
#include "ops/conv/family.h"

namespace shakedown {
namespace {

// The ops of Paddle 1 have one scale, and use it only for the size.
bool HasOneScale(const OpView& op) {
  return std::holds_alternative<double>(op.attributes().at("scale"));
}

// For the height and the width; zeros where the size is not given by them.
std::array<float, 2> ScalesOf(const OpView& op) {
  if (!op.IntList("size_list").empty()) return {};
  if (HasOneScale(op)) {
    const float scale = std::max(op.Float("scale"), 0.0F);
    return {scale, scale};
  }
  const Reals& scales = op.RealList("scale");
  if (scales.empty()) return {};
  Require(scales.size() <= 2 && scales.front() > 0 && scales.back() > 0,
          "scale must be one or two positive numbers");
  return {static_cast<float>(scales.front()), static_cast<float>(scales.back())};
}

std::array<int64_t, 2> SizeOfOutput(const OpView& op, const Images& input) {
  for (const char* name : {"size_list", "out_size"}) {
    if (op.IntList(name).empty()) continue;
    const Ints& size = PairOfSizes(op, name);
    return {size[0], size[1]};
  }
  const std::array<float, 2> scales = ScalesOf(op);
  std::array<int64_t, 2> size = {op.Int("out_h"), op.Int("out_w")};
  for (int dim = 0; dim < 2 && scales[dim] > 0; ++dim) {
    size[dim] =
        static_cast<int64_t>(std::min(static_cast<float>(input.size[dim]) * scales[dim], 0x1p60F));
  }
  Require(size[0] > 0 && size[1] > 0, "it cannot resize to {}x{}", size[0], size[1]);
  return size;
}

TensorType ResizedType(const Inference& op) {
  op.RequireFloat("X");
  return {op.Type("X").dtype, ResizeShape::Of(op).output.shape()};
}

ShardingRule ResizeSharding(const OpView& op) {
  const std::string rule = ResizeShape::Of(op).input.Subscripts('n', 'c');
  return {{{"X", rule}, {"Out", rule}, {"X@GRAD", rule}, {"Out@GRAD", rule}}};
}

// `out_size` and `size_list` are ours: they take the tensors that Paddle gives no attribute.
void DefineResize(OpRegistry& ops, const std::string& name, const char* method,
                  const Attribute& scale) {
  OpDef def{.name = name,
            .inputs = {"X", Slot("Scale").Overrides("scale"), Slot("OutSize").Overrides("out_size"),
                       Slot("SizeTensor").Overrides("size_list")},
            .outputs = {"Out"},
            .defaults = {{"data_layout", "NCHW"},
                         {"out_h", 0},
                         {"out_w", 0},
                         {"out_size", Ints()},
                         {"size_list", Ints()},
                         {"scale", scale},
                         {"interp_method", method},
                         {"align_corners", true},
                         {"align_mode", 1}},
            .infer = [](Inference& op) { op.Set("Out", ResizedType(op)); },
            .gradient = UseGradOp,
            .sharding = ResizeSharding};
  ops.Add(def);

  def.name += "_grad";
  def.inputs.front() = Slot("X").ShapeOnly();
  def.inputs.emplace_back("Out@GRAD");
  def.outputs = {"X@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Out@GRAD", ResizedType(op));
    op.Set("X@GRAD", op.Type("X"));
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace

ResizeShape ResizeShape::Of(const OpView& op) {
  const std::string& method = op.String("interp_method");
  if ((method != "nearest" && method != "bilinear") || op.Rank("X") == 5) {
    Fail(ErrorType::kUnimplemented, "interp_method '{}' on a tensor of rank {} is not supported",
         method, op.Rank("X"));
  }
  Require(op.Int("align_mode") == 0 || op.Int("align_mode") == 1, "align_mode must be 0 or 1");
  ResizeShape shape{.input = Images::Of(op.String("data_layout"), op.Dims("X")),
                    .nearest = method == "nearest",
                    .aligns_corners = op.Bool("align_corners")};
  shape.centres = !shape.nearest && !shape.aligns_corners && op.Int("align_mode") == 0;
  shape.output = shape.input;
  shape.output.size = SizeOfOutput(op, shape.input);
  // Paddle copies an image that keeps its size, whatever the scale.
  const bool by_scale = !HasOneScale(op) && shape.output.size != shape.input.size;
  for (int dim = 0; dim < 2; ++dim) {
    const float scale = ScalesOf(op)[dim];
    const auto from = static_cast<float>(shape.input.size[dim]);
    const auto to = static_cast<float>(shape.output.size[dim]);
    if (to == 1) continue;
    shape.ratio[dim] = shape.aligns_corners    ? (from - 1) / (to - 1)
                       : by_scale && scale > 0 ? 1 / scale
                                               : from / to;
  }
  return shape;
}

void DefineResizing(OpRegistry& ops) {
  for (const char* method : {"nearest", "bilinear"}) {
    DefineResize(ops, std::string(method) + "_interp_v2", method, Reals());
    DefineResize(ops, std::string(method) + "_interp", method, 0.0);
  }
}

}  // namespace shakedown
