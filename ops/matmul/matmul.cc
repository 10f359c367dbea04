#include "ops/matmul/matmul.h"

#include <algorithm>

#include "graph/half_float.h"
#include "ops/common/broadcast.h"
#include "ops/matmul/family.h"

namespace shakedown {
namespace {

bool Flattens(const AttributeView& op) { return op.attributes().contains("x_num_col_dims"); }

// Each op spells these two attributes its own way.
bool Transposes(const AttributeView& op, const char* name, const char* older_name) {
  return op.Bool(op.attributes().contains(name) ? name : older_name);
}

Shape AsMatrix(const Shape& shape, int64_t row_dimensions) {
  Require(row_dimensions >= 1 && row_dimensions < std::ssize(shape),
          "{} cannot be flattened to a matrix after {} dimension(s)", ToString(shape),
          row_dimensions);
  return {Elements(shape, 0, row_dimensions), Elements(shape, row_dimensions, std::ssize(shape))};
}

void Infer(Inference& op) {
  op.RequireFloat("X");
  op.RequireType("Y", {op.Type("X").dtype, op.Dims("Y")});
  op.Set("Out", {op.Type("X").dtype, MatmulShape::Of(op).out});
}

void InferFused(Inference& op) {
  op.RequireFloat("X");
  op.RequireType("Y", {op.Type("X").dtype, op.Dims("Y")});
  Require(IsOneGemm(op), "it takes only two matrices");
  const MatmulShape shape = MatmulShape::Of(op);
  const Shape& given = op.IntList("shape");
  const TensorType out{op.Bool("fp32_out") ? DType::kFloat32 : op.Type("X").dtype,
                       given.empty() ? shape.out : given};
  Require(out.elements() == Elements(shape.out), "shape {} does not fit {}", ToString(given),
          ToString(shape.out));
  Require(!op.Has("Bias") || (!op.Has("Addend") && out.dtype == op.Type("X").dtype),
          "a Bias goes with neither an Addend nor fp32_out");
  op.RequireType("Bias", {out.dtype, {shape.n}});
  op.RequireType("Addend", out);
  op.Set("Out", out);
}

void Gradient(GradientBuilder& g) {
  Builder& builder = g.builder();
  const MatmulShape shape = MatmulShape::Of(g, g.Dims("X"), g.Dims("Y"));
  Shape stacked = shape.batch;
  stacked.insert(stacked.end(), {shape.m, shape.n});
  ValueId upstream = Reshaped(builder, g.Grad("Out"), stacked);
  if (shape.alpha != 1) upstream = g.Emit("scale", {{"X", upstream}}, {{"scale", shape.alpha}});

  const auto set = [&](const char* slot, const Shape& stored, ValueId a, bool transpose_a,
                       ValueId b, bool transpose_b) {
    const ValueId matmul = g.Emit("matmul_v2", {{"X", a}, {"Y", b}},
                                  {{"trans_x", transpose_a}, {"trans_y", transpose_b}});
    g.Set(slot, Reshaped(builder, SumTo(builder, matmul, stored), g.Dims(slot)));
  };
  // Y first: X is usually an activation, and its bytes are then free for its own gradient.
  if (g.Wants("Y")) {
    const ValueId x = Reshaped(builder, g.Forward("X"), shape.x);
    shape.transpose_y ? set("Y", shape.y, upstream, true, x, shape.transpose_x)
                      : set("Y", shape.y, x, !shape.transpose_x, upstream, false);
  }
  if (g.Wants("X")) {
    const ValueId y = Reshaped(builder, g.Forward("Y"), shape.y);
    shape.transpose_x ? set("X", shape.x, y, shape.transpose_y, upstream, true)
                      : set("X", shape.x, upstream, false, y, !shape.transpose_y);
  }
}

ShardingRule MulSharding(const OpView& op) {
  const auto x_rows = static_cast<int>(op.Int("x_num_col_dims"));
  const auto y_rows = static_cast<int>(op.Int("y_num_col_dims"));
  const std::string out = Letters(op.Rank("Out"));
  // Of the dimensions flattened into k, only the first can be sharded.
  return {{{"X", out.substr(0, x_rows) + "k" + std::string(op.Rank("X") - x_rows - 1, '.')},
           {"Y", "k" + std::string(y_rows - 1, '.') + out.substr(x_rows)},
           {"Out", out}}};
}

ShardingRule MatmulSharding(const OpView& op) {
  const MatmulShape shape = MatmulShape::Of(op);
  const int matrix_rank = (op.Rank("X") > 1 ? 1 : 0) + (op.Rank("Y") > 1 ? 1 : 0);
  const Shape batch(shape.out.begin(), shape.out.end() - matrix_rank);
  const auto operand = [&](const Shape& dims, const char* matrix) -> std::string {
    if (dims.size() == 1) return "k";
    return BroadcastSubscripts({dims.begin(), dims.end() - 2}, batch) + matrix;
  };
  return {{{"X", operand(op.Dims("X"), shape.transpose_x ? "km" : "mk")},
           {"Y", operand(op.Dims("Y"), shape.transpose_y ? "nk" : "kn")},
           {"Out", Letters(static_cast<int>(batch.size())) + (op.Rank("X") > 1 ? "m" : "") +
                       (op.Rank("Y") > 1 ? "n" : "")}}};
}

OpDef Matmul(std::string name, Attributes defaults, ShardingRule (*rule)(const OpView&)) {
  return {.name = std::move(name),
          .inputs = {"X", "Y"},
          .outputs = {"Out"},
          .defaults = std::move(defaults),
          .fixed = {{"head_number", 1}},
          .infer = Infer,
          .gradient = Gradient,
          .sharding = rule,
          .flops =
              [](const OpView& op) {
                return 2.0 * static_cast<double>(op.Size("Out")) *
                       static_cast<double>(MatmulShape::Of(op).k);
              },
          .precision = Precision::kLow,
          .keeps_zeros = true,
          .traits = {Trait::kContraction}};
}

}  // namespace

MatmulShape MatmulShape::Of(const AttributeView& op, const Shape& x, const Shape& y) {
  Require(!x.empty() && !y.empty(), "a matmul cannot take a scalar");
  MatmulShape shape;
  if (Flattens(op)) {
    shape.x = AsMatrix(x, op.Int("x_num_col_dims"));
    shape.y = AsMatrix(y, op.Int("y_num_col_dims"));
  } else {
    shape.x = x.size() == 1 ? Shape{1, x[0]} : x;
    shape.y = y.size() == 1 ? Shape{y[0], 1} : y;
    shape.transpose_x = x.size() > 1 && Transposes(op, "trans_x", "transpose_X");
    shape.transpose_y = y.size() > 1 && Transposes(op, "trans_y", "transpose_Y");
    if (op.attributes().contains("alpha")) shape.alpha = op.Float("alpha");
  }
  const auto from_end = [](const Shape& dims, bool last) {
    return dims[dims.size() - (last ? 1 : 2)];
  };
  shape.m = from_end(shape.x, shape.transpose_x);
  shape.k = from_end(shape.x, !shape.transpose_x);
  shape.n = from_end(shape.y, !shape.transpose_y);
  Require(from_end(shape.y, shape.transpose_y) == shape.k,
          "it cannot multiply {} by {}: the inner sizes are {} and {}", ToString(x), ToString(y),
          shape.k, from_end(shape.y, shape.transpose_y));
  shape.batch.resize(std::max(shape.x.size(), shape.y.size()) - 2);
  shape.batch = BroadcastShapes(shape.BatchOf(shape.x), shape.BatchOf(shape.y));

  if (Flattens(op)) {
    shape.out.assign(x.begin(), x.begin() + op.Int("x_num_col_dims"));
    shape.out.insert(shape.out.end(), y.begin() + op.Int("y_num_col_dims"), y.end());
    return shape;
  }
  shape.out = shape.batch;
  if (x.size() > 1) shape.out.push_back(shape.m);
  if (y.size() > 1) shape.out.push_back(shape.n);
  if (shape.y.size() == 2 && !shape.transpose_x) {
    shape.m *= Elements(std::exchange(shape.batch, {}));
    shape.x = {shape.m, shape.k};
  }
  return shape;
}

Shape MatmulShape::BatchOf(const Shape& operand) const {
  return PadShape({operand.begin(), operand.end() - 2}, static_cast<int>(batch.size()));
}

MatmulShape MatmulShape::AlignedFor(DType dtype) const {
  MatmulShape padded = *this;
  if (!IsHalfPrecision(dtype)) return padded;
  constexpr int64_t kPack = 8;
  padded.n = RoundUp(n, kPack);
  if (transpose_x) padded.m = RoundUp(m, kPack);
  if (!transpose_x || transpose_y) padded.k = RoundUp(k, kPack);
  padded.x.end()[transpose_x ? -1 : -2] = padded.m;
  padded.x.end()[transpose_x ? -2 : -1] = padded.y.end()[transpose_y ? -1 : -2] = padded.k;
  padded.y.end()[transpose_y ? -2 : -1] = padded.n;
  return padded;
}

bool IsOneGemm(const OpView& op) {
  if (!op.Is(Trait::kContraction) || !op.Has("X") || !op.Has("Y") || op.Rank("X") < 2 ||
      op.Rank("Y") != 2 || AccumulationType(op.Type("X").dtype) != DType::kFloat32)
    return false;
  const MatmulShape shape = MatmulShape::Of(op);
  return shape.batch.empty() && shape.alpha == 1 && shape.x.back() == op.Dims("X").back();
}

void DefineMatmul(OpRegistry& ops) {
  // Out = X Y + Bias, or X Y + Addend, under any `shape` of its size. With `fp32_out` the sums of a
  // half-precision matmul are not rounded. Fusion makes it, once gradients and shards are settled.
  OpDef fused = Matmul(
      "fused_matmul",
      {{"trans_x", false}, {"trans_y", false}, {"fp32_out", false}, {"shape", Ints()}}, nullptr);
  fused.inputs = {"X", "Y", Slot("Bias").Optional(), Slot("Addend").Optional()};
  fused.fixed.clear();
  fused.infer = InferFused;
  fused.gradient = {};
  fused.overwrites = {{"Out", "Addend"}};
  ops.Add(fused);

  OpDef matmul = Matmul("matmul_v2", {{"trans_x", false}, {"trans_y", false}}, MatmulSharding);
  matmul.older_names = {"bmm"};
  ops.Add(matmul);
  ops.Add(Matmul("matmul", {{"transpose_X", false}, {"transpose_Y", false}, {"alpha", 1.0}},
                 MatmulSharding));
  ops.Add(Matmul("mul", {{"x_num_col_dims", 1}, {"y_num_col_dims", 1}}, MulSharding));
}

}  // namespace shakedown
