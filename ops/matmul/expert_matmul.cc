#include "ops/matmul/expert_matmul.h"

#include "ops/common/broadcast.h"
#include "ops/matmul/family.h"

namespace shakedown {
namespace {

TensorType ExpertResultType(const Inference& op) {
  op.RequireFloat("X");
  op.RequireIndices("Experts");
  op.RequireRank("W", 3);
  op.RequireType("W", {op.Type("X").dtype, op.Dims("W")});
  Require(op.Rank("Experts") > 0 && op.Size("Experts") <= INT32_MAX,
          "Experts must list from 1 to {} choices", INT32_MAX);
  op.RequireRank("X", op.Rank("Experts") + 1);
  Require(op.Int("filled_slots") >= 0 && op.Int("filled_slots") <= op.Dims("Experts").back(),
          "filled_slots must be from 0 to {}", op.Dims("Experts").back());
  const ExpertShape shape = ExpertShape::Of(op);
  TensorType type{op.Type("X").dtype, op.Dims("Experts")};
  type.shape.push_back(shape.inputs);
  TensorType input = type;
  if (op.Dims("X").end()[-2] == 1) input.shape.end()[-2] = 1;
  op.RequireType("X", input);
  type.shape.back() = shape.outputs;
  return type;
}

void ExpertGradient(GradientBuilder& g) {
  if (g.Wants("W")) g.EmitGradOp();
  if (!g.Wants("X")) return;
  const ValueId each =
      g.Emit("expert_matmul",
             {{"X", g.Grad("Out")}, {"W", g.Forward("W")}, {"Experts", g.Forward("Experts")}},
             {{"trans_w", !g.Bool("trans_w")}, {"filled_slots", g.Int("filled_slots")}});
  g.Set("X", SumTo(g.builder(), each, g.Dims("X")));
}

ShardingRule ExpertSharding(const OpView& op) {
  const std::string rows = Letters(op.Rank("Experts") - 1) + ".";
  const std::string weight = op.Bool("trans_w") ? ".yx" : ".xy";
  return {{{"X", rows + "x"},
           {"Experts", rows},
           {"W", weight},
           {"W@GRAD", weight},
           {"Out", rows + "y"},
           {"Out@GRAD", rows + "y"}}};
}

double ExpertFlops(const OpView& op) {
  const ExpertShape shape = ExpertShape::Of(op);
  const int64_t rows = shape.has_empty_rows
                           ? shape.rows / op.Dims("Experts").back() * op.Int("filled_slots")
                           : shape.rows;
  return 2 * static_cast<double>(rows) * static_cast<double>(shape.inputs * shape.outputs);
}

}  // namespace

ExpertShape ExpertShape::Of(const OpView& op) {
  const Shape& weight = op.Dims("W");
  const bool transposed = op.Bool("trans_w");
  return {.rows = op.Size("Experts"),
          .sharing = op.Dims("X").end()[-2] == 1 ? op.Dims("Experts").back() : 1,
          .experts = weight[0],
          .inputs = weight[transposed ? 2 : 1],
          .outputs = weight[transposed ? 1 : 2],
          .transposed = transposed,
          .has_empty_rows = op.Int("filled_slots") > 0};
}

RoutingShape RoutingShape::Of(const OpView& op) {
  const int64_t choices = op.Dims("Experts").back();
  return {.rows = op.Size("Experts"),
          .choices = choices,
          .ranks = op.Int("ranks"),
          .experts_per_rank = op.Int("experts") / op.Int("ranks"),
          .capacity = op.Size("Experts") / choices * op.Int("slots") / op.Int("ranks")};
}

Error RoutingShape::Overflow(int64_t rank, int64_t count) const {
  return {
      ErrorType::kOutOfRange,
      fmt::format("the router sends {} rows to expert-parallel rank {}, and the buffer holds {}; "
                  "raise ep_capacity, or leave it out for buffers that cannot overflow",
                  count, rank, capacity)};
}

// The linear layers of a mixture of experts, which drops no token:
//
//   Out[..., j, :] = X[..., j, :] W[Experts[..., j]]^T
//
// Experts is [..., k], and X is [..., k, inputs] or, where a token's choices share it, [..., 1,
// inputs]. As in ScatterMoE, the tensors stay in the order of the tokens, and the kernels sort the
// rows by expert for their grouped GEMM. So the op shards along its tokens as a matmul does.
//
// Under expert parallelism the rows are slots of a dispatch buffer, of which `filled_slots` of each
// k hold a token on average. The others have the expert -1.
void DefineExpertMatmul(OpRegistry& ops) {
  const Slot experts =
      Slot("Experts").IndexesUpTo([](const OpView& op) { return op.Dims("W")[0]; });
  OpDef def{.name = "expert_matmul",
            .inputs = {"X", "W", experts},
            .outputs = {"Out"},
            .defaults = {{"trans_w", true}, {"filled_slots", 0}},
            .infer = [](Inference& op) { op.Set("Out", ExpertResultType(op)); },
            .gradient = ExpertGradient,
            .sharding = ExpertSharding,
            .flops = ExpertFlops,
            .precision = Precision::kLow,
            .traits = {Trait::kContraction, Trait::kExpertMatmul}};
  ops.Add(def);

  def.name += "_grad";
  def.inputs = {"X", Slot("W").ShapeOnly(), experts, "Out@GRAD"};
  def.outputs = {"W@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Out@GRAD", ExpertResultType(op));
    op.Set("W@GRAD", op.Type("W"));
  };
  def.gradient = {};
  ops.Add(def);
}

// Lays out the buffer that expert parallelism's all-to-all sends. `experts` are shared out in order
// among `ranks`, each of which gets an equal part of the buffer's `slots` slots per token. Slots
// says where each choice in Experts goes. For each slot, Rows and Tokens say which choice and which
// token it holds, and LocalExperts which of its rank's experts that is for, or -1 if it is empty. A
// part that overflows is an error.
void DefineRouteTokens(OpRegistry& ops) {
  const auto infer = [](Inference& op) {
    op.RequireIndices("Experts");
    Require(op.Rank("Experts") > 0, "Experts must not be a scalar");
    Require(op.Int("ranks") > 0 && op.Int("experts") > 0 && op.Int("experts") <= INT32_MAX &&
                op.Int("experts") % op.Int("ranks") == 0,
            "{} experts do not divide over {} ranks", op.Int("experts"), op.Int("ranks"));
    const int64_t tokens = op.Size("Experts") / op.Dims("Experts").back();
    Require(op.Int("slots") > 0 && op.Int("slots") <= INT32_MAX / tokens &&
                op.Size("Experts") <= INT32_MAX,
            "the buffer must have from 1 to {} slots", INT32_MAX);
    const TensorType buffer{DType::kInt32, {tokens * op.Int("slots")}};
    Require(buffer.elements() % op.Int("ranks") == 0,
            "{} tokens with {} slot(s) each do not divide over {} ranks", tokens, op.Int("slots"),
            op.Int("ranks"));
    op.Set("Slots", {DType::kInt32, op.Dims("Experts")});
    for (const char* slot : {"Rows", "Tokens", "LocalExperts"}) op.Set(slot, buffer);
  };
  ops.Add(
      {.name = "route_tokens",
       .inputs = {Slot("Experts").IndexesUpTo([](const OpView& op) { return op.Int("experts"); })},
       .outputs = {"Slots", "Rows", "Tokens", "LocalExperts"},
       .defaults = {{"experts", 1}, {"ranks", 1}, {"slots", 1}},
       .infer = infer});
}

}  // namespace shakedown
