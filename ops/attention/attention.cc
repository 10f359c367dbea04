#include "ops/attention/attention.h"

#include <cmath>

#include "comm/process_group.h"
#include "graph/gradient_builder.h"
#include "ops/attention/family.h"
#include "ops/common/broadcast.h"

namespace shakedown {
namespace {

constexpr int64_t kMostContextRanks = 1 << 16;

void CheckOperands(const Inference& op) {
  op.RequireFloat("Q");
  op.RequireRank("Q", 4);
  op.RequireRank("K", 4);
  const Shape& q = op.Dims("Q");
  const int64_t packed = op.Int("packed_key_heads");
  Require(op.Has("K") == (packed == 0) && op.Has("V") == (packed == 0),
          "it takes either K and V, or packed_key_heads");
  Require(packed >= 0 && packed <= q[2] / 3, "{} heads cannot hold {} each of keys and values",
          q[2], packed);
  if (packed > 0) return;
  const TensorType keys{op.Type("Q").dtype, {q[0], op.Dims("K")[1], op.Dims("K")[2], q[3]}};
  op.RequireType("K", keys);
  op.RequireType("V", keys);
}

void CheckMasks(const Inference& op, const AttentionShape& shape) {
  Require((!op.Bool("causal") && op.Int("window") == 0) || shape.keys == shape.queries ||
              op.Int("cp_size") > 1,
          "a causal mask or a window needs as many keys as queries, not {} and {}", shape.keys,
          shape.queries);
  op.RequireType("FirstQuery", {DType::kInt32, {shape.batch, shape.all_keys}});
  op.RequireType("EndQuery", {DType::kInt32, {shape.batch, shape.all_keys}});
  if (!op.Has("Mask")) return;
  Shape expected = {shape.batch, shape.heads, shape.queries, shape.all_keys};
  for (int i = 0; i < 3; ++i) {
    if (op.Dims("Mask")[i] == 1) expected[i] = 1;
  }
  op.RequireType("Mask", {DType::kFloat32, expected});
}

void CheckContextBlock(const Inference& op) {
  const int64_t ranks = op.Int("cp_size");
  Require(ranks >= 1 && ranks <= kMostContextRanks, "cp_size must be from 1 to {}",
          kMostContextRanks);
  Require(op.Int("cp_hop") >= -1 && op.Int("cp_hop") < ranks, "cp_hop must be from -1 to {}",
          ranks - 1);
  for (const char* half : {"query_half", "key_half"})
    Require(op.Int(half) >= -1 && op.Int(half) <= 1, "{} must be -1, 0 or 1", half);
  Require(ranks == 1 || op.Has("K"), "context parallelism needs K and V apart from Q");
}

AttentionShape CheckedShape(const Inference& op) {
  CheckOperands(op);
  CheckContextBlock(op);
  op.RequireRank("Mask", 4);
  Require(op.Int("window") >= 0, "window must not be negative");
  const AttentionShape shape = AttentionShape::Of(op);
  Require(shape.heads % shape.key_heads == 0, "{} heads are not divisible by {} key/value heads",
          shape.heads, shape.key_heads);
  CheckMasks(op, shape);
  Require(shape.dropout >= 0 && shape.dropout < 1, "dropout_prob must be in [0, 1), not {}",
          shape.dropout);
  Require(std::isfinite(shape.scale), "scale must be finite");
  Require(shape.softcap >= 0 && std::isfinite(shape.softcap),
          "softcap must be finite and not negative");
  return shape;
}

TensorType OutType(const OpView& op, const AttentionShape& shape) {
  return {op.Type("Q").dtype, {shape.batch, shape.queries, shape.heads, shape.width}};
}

TensorType LogSumExpType(const AttentionShape& shape) {
  return {DType::kFloat32, {shape.batch, shape.heads, shape.queries}};
}

void InferAttention(Inference& op) {
  const AttentionShape shape = CheckedShape(op);
  op.Set("LogSumExp", LogSumExpType(shape));
  op.Set("Out", OutType(op, shape));
}

void InferGrad(Inference& op) {
  const AttentionShape shape = CheckedShape(op);
  op.RequireType("LogSumExp", LogSumExpType(shape));
  op.RequireType("Out", OutType(op, shape));
  op.RequireType("Out@GRAD", OutType(op, shape));
  for (const char* slot : {"Q", "K", "V"}) {
    if (op.Has(slot)) op.Set(GradName(slot), op.Type(slot));
  }
  if (op.Has("Mask"))
    op.Set("Scores@GRAD",
           {DType::kFloat32, {shape.batch, shape.heads, shape.queries, shape.all_keys}});
}

void AttentionGradient(GradientBuilder& g) {
  Arguments inputs = {{"Out@GRAD", g.Grad("Out")}};
  for (const char* slot : {"Q", "K", "V", "Mask", "FirstQuery", "EndQuery", "Out", "LogSumExp"}) {
    if (g.Has(slot)) inputs.emplace_back(slot, g.Forward(slot));
  }
  const Strings outputs = g.Wants("Mask") ? Strings{"Scores@GRAD"} : Strings();
  const std::vector<Values> results =
      g.builder()
          .Add("scaled_dot_product_attention_grad", inputs, g.attributes(), outputs)
          .op()
          .outputs;
  for (size_t i = 0; const char* slot : {"Q", "K", "V"}) {
    if (g.Has(slot)) g.Set(slot, results[i++][0]);
  }
  if (g.Wants("Mask")) g.Set("Mask", SumTo(g.builder(), results[3][0], g.Dims("Mask")));
}

ShardingRule ShardingRuleOf(const OpView& op) {
  if (!op.Has("K")) return {};
  ShardingRule rule{
      {{"LogSumExp", "bh."}, {"Scores@GRAD", "bh.."}, {"FirstQuery", "b."}, {"EndQuery", "b."}}};
  for (const char* slot : {"Q", "K", "V", "Out"}) {
    rule.of_slot[slot] = rule.of_slot[GradName(slot)] = "b.h.";
  }
  if (op.Has("Mask")) {
    const Shape& mask = op.Dims("Mask");
    rule.of_slot["Mask"] = {mask[0] > 1 ? 'b' : '.', mask[1] > 1 ? 'h' : '.', '.', '.'};
  }
  return rule;
}

// As unfused attention would count them: two matmuls forward and four backward, masked or not.
double Flops(const OpView& op) {
  // A causal ring leaves out one pair of halves in four, which is always masked.
  const double pairs = op.Bool("causal") && op.Int("key_half") >= 0 ? 4.0 / 3 : 1;
  return (op.Has("Out@GRAD") ? 8 : 4) * pairs * static_cast<double>(op.Size("Out")) *
         static_cast<double>(op.Dims(op.Has("K") ? "K" : "Q")[1]);
}

// How many scores the causal mask and the window leave, as the area of a band in a rectangle.
double ScoresSeen(const AttentionShape& shape) {
  const auto keys = static_cast<double>(shape.keys);
  const auto integral = [&](int64_t diagonal) {
    const double inside = std::clamp(static_cast<double>(diagonal), 0.0, keys);
    return inside * inside / 2 + std::max(static_cast<double>(diagonal) - keys, 0.0) * keys;
  };
  const auto below = [&](int64_t diagonal) {
    return integral(shape.queries + diagonal) - integral(diagonal);
  };
  return below(shape.keys_after) - below(-shape.keys_before - 1);
}

// Under context parallelism it is the mean over the ranks. The gradient computes the scores again:
// five matmuls for the four that are counted.
Cost ExecutedCost(const OpView& op, Cost nominal) {
  const int64_t ranks = op.Int("cp_size");
  double seen = 0;
  for (int64_t position = 0; position < ranks; ++position)
    seen += ScoresSeen(AttentionShape::Of(op, position));
  nominal.flops = (op.Has("Out@GRAD") ? 10 : 4) * seen * static_cast<double>(op.Size("Out")) /
                  static_cast<double>(op.Dims("Q")[1] * ranks);
  return nominal;
}

// Where a rank's queries or keys start in the whole sequence.
int64_t StartOfBlock(int64_t length, int64_t position, int64_t half, int64_t ranks) {
  return length * (half == 1 ? 2 * ranks - 1 - position : position);
}

}  // namespace

AttentionShape AttentionShape::Of(const OpView& op, int64_t position) {
  const Shape& q = op.Dims("Q");
  const Shape& k = op.Has("K") ? op.Dims("K") : q;
  const int64_t packed_heads = op.Int("packed_key_heads");
  const int64_t ranks = op.Int("cp_size");
  const int64_t hop = op.Int("cp_hop");
  const int64_t query_start = StartOfBlock(q[1], position, op.Int("query_half"), ranks);
  const int64_t key_start =
      hop < 0 ? 0 : StartOfBlock(k[1], (position + ranks - hop) % ranks, op.Int("key_half"), ranks);
  const int64_t all_keys =
      hop < 0 ? k[1] : Elements(Shape{k[1], ranks, op.Int("key_half") < 0 ? 1 : 2});
  const int64_t everything = std::max(query_start + q[1], all_keys);
  const int64_t reach =
      op.Int("window") > 0 ? std::min(op.Int("window") - 1, everything) : everything;
  AttentionShape shape{
      .batch = q[0],
      .queries = q[1],
      .keys = k[1],
      .heads = q[2] - 2 * packed_heads,
      .key_heads = packed_heads > 0 ? packed_heads : k[2],
      .width = q[3],
      .query_stride = q[2] * q[3],
      .key_stride = k[2] * k[3],
      .query_start = query_start,
      .key_start = key_start,
      .all_keys = all_keys,
      .keys_before = reach - (query_start - key_start),
      .keys_after = (op.Bool("causal") ? 0 : reach) + (query_start - key_start),
      .scale = op.Real("scale") != 0 ? op.Float("scale") : 1 / std::sqrt(static_cast<float>(q[3])),
      .softcap = op.Float("softcap"),
      .dropout = op.Float("dropout_prob"),
      .packed = packed_heads > 0,
      .in_ring = hop >= 0};
  for (int i = 0; i < 3 && op.Has("Mask"); ++i) {
    const Shape& mask = op.Dims("Mask");
    shape.mask_strides[i] = mask[i] == 1 ? 0 : Elements(mask, i + 1, 4);
  }
  return shape;
}

AttentionShape AttentionShape::OfRank(const Binding& op) {
  if (op.Int("cp_size") == 1) return Of(op);
  const auto& group = op.resources().Get<ProcessGroup>(op.Int("cp_ring"));
  Require(group.size() == op.Int("cp_size"), "cp_size is {}, but the group has {} member(s)",
          op.Int("cp_size"), group.size());
  return Of(op, group.index());
}

// Out = dropout(softmax(cap(scale * Q K^T) + Mask)) V for each head, without storing the weights.
//
// Q is [batch, queries, heads, width]. K and V are [batch, keys, key heads, width], and
// neighbouring heads of Q share one of theirs. With `packed_key_heads`, Q holds all three, as one
// matmul gives them. A `scale` of 0 means 1 / sqrt(width), and cap(x) = softcap * tanh(x / softcap)
// unless `softcap` is 0. Mask is [batch, heads, queries, keys], and its first three sizes may be 1.
//
// A query sees only the keys that are less than `window` positions away, if that is not 0. Each key
// is seen only by the queries in [FirstQuery, EndQuery), which are [batch, keys], as in FlashMask.
// For packed documents those are the bounds of the key's document, and for padding EndQuery is 0.
// The ranges go by key because cuDNN's gradient on Ampere takes no further vector over the queries.
// A query that sees no key gives zeros, as in PyTorch.
//
// Under context parallelism the op is one block of a longer attention. Its queries are this rank's
// shard of the sequence among the `cp_size` ranks of the group `cp_ring`. Its keys are the whole
// sequence if `cp_hop` is -1, and else the shard of the rank that many places earlier. Where rank r
// holds pieces r and 2 * cp_size - 1 - r, `query_half` and `key_half` say which of the two is
// meant. FirstQuery and EndQuery count from the block's first query.
//
// On a GPU, `deterministic` asks for the same bits in every run, whatever workspace that takes,
// and `portable_dropout` for the dropout mask that the CPU draws.
void DefineAttention(OpRegistry& ops) {
  OpDef def{
      .name = "scaled_dot_product_attention",
      .inputs = {"Q", Slot("K").Optional(), Slot("V").Optional(), Slot("Mask").Optional().Fp32(),
                 Slot("FirstQuery").Optional(), Slot("EndQuery").Optional()},
      .outputs = {"Out", "LogSumExp"},
      .defaults = {{"causal", false},
                   {"window", 0},
                   {"scale", 0.0},
                   {"softcap", 0.0},
                   {"dropout_prob", 0.0},
                   {"packed_key_heads", 0},
                   {"cp_ring", -1},
                   {"cp_size", 1},
                   {"cp_hop", -1},
                   {"query_half", -1},
                   {"key_half", -1},
                   {"deterministic", false},
                   {"portable_dropout", false}},
      .infer = InferAttention,
      .gradient = AttentionGradient,
      .sharding = ShardingRuleOf,
      .flops = Flops,
      .precision = Precision::kLow,
      .random = true,
      .drawn_like = "LogSumExp",
      .traits = {Trait::kContraction, Trait::kAttention},
      .executed_cost = ExecutedCost};
  ops.Add(def);

  def.name += "_grad";
  def.inputs.insert(def.inputs.end(), {"Out", "LogSumExp", "Out@GRAD"});
  // A learned mask, such as a position bias, gets its gradient from that of the masked scores.
  def.outputs = {"Q@GRAD", "K@GRAD", "V@GRAD", Slot("Scores@GRAD").Optional().Fp32()};
  def.infer = InferGrad;
  def.gradient = {};
  ops.Add(def);
}

// Ring attention merges the results on two blocks of keys as ShareX * OutX + ShareY * OutY. X and Y
// are their LogSumExps, and the shares are [batch, queries, heads, 1]. After the `last` block, a
// query that has seen no key gets the usual LogSumExp of 0.
void DefineAttentionShares(OpRegistry& ops) {
  const auto infer = [](Inference& op) {
    op.RequireRank("X", 3);
    const Shape& shape = op.Dims("X");
    for (const char* slot : {"X", "Y"}) op.RequireType(slot, {DType::kFloat32, shape});
    op.Set("LogSumExp", op.Type("X"));
    for (const char* slot : {"ShareX", "ShareY"})
      op.Set(slot, {DType::kFloat32, {shape[0], shape[2], shape[1], 1}});
  };
  ops.Add({.name = "attention_shares",
           .inputs = {Slot("X").Fp32(), Slot("Y").Fp32()},
           .outputs = {"LogSumExp", "ShareX", "ShareY"},
           .defaults = {{"last", false}},
           .infer = infer});
}

}  // namespace shakedown
