#include "graph/gradient_builder.h"
#include "ops/attention/family.h"
#include "ops/common/broadcast.h"

namespace shakedown {

namespace {

void InferRotary(Inference& op) {
  op.RequireFloat("X");
  op.RequireRank("X", 4);
  const Shape& x = op.Dims("X");
  Require(x[3] % 2 == 0, "rotary positions need heads of an even width, not {}", x[3]);
  Require(op.Int("fixed_heads") >= 0 && op.Int("fixed_heads") < x[2],
          "fixed_heads must be less than the {} heads", x[2]);
  op.RequireRank("Cos", 2);
  for (const char* table : {"Cos", "Sin"})
    op.RequireType(table, {DType::kFloat32, {x[1], op.Dims("Cos")[1] == x[3] ? x[3] : x[3] / 2}});
  op.Set("Out", op.Type("X"));
}

// The tables' gradients are those of the written-out form.
void TableGradients(GradientBuilder& g, ValueId upstream) {
  const Shape shape = g.Dims("X");
  const auto halves = [&](ValueId value) {
    const ValueId turning = g.Emit(
        "slice", {{"Input", CastTo(g.builder(), value, DType::kFloat32)}},
        {{"axes", Ints{2}}, {"starts", Ints{0}}, {"ends", Ints{shape[2] - g.Int("fixed_heads")}}});
    return g.builder().Add("split", {{"X", turning}}, {{"axis", 3}, {"num", 2}}).Operands("Out");
  };
  Values x = halves(g.Forward("X"));
  Values dy = halves(upstream);
  if (g.Bool("inverse")) std::swap(x, dy);
  const auto total = [&](int i, int j, double sign) {
    const ValueId each = g.Emit("elementwise_mul", {{"X", dy[i]}, {"Y", x[j]}});
    const ValueId sum = g.Emit("reduce_sum", {{"X", each}}, {{"dim", Ints{0, 2}}});
    return g.Emit("scale", {{"X", sum}}, {{"scale", sign}});
  };
  const auto set = [&](const char* table, const Values& parts) {
    g.Set(table, g.Dims(table)[1] == shape[3] ? g.Emit("concat", {{"X", parts}}, {{"axis", 1}})
                                              : g.Emit("sum", {{"X", parts}}));
  };
  if (g.Wants("Cos")) set("Cos", {total(0, 0, 1), total(1, 1, 1)});
  if (g.Wants("Sin")) set("Sin", {total(0, 1, -1), total(1, 0, 1)});
}

// The rotation is linear in X, and `inverse` applies its transpose.
void RotaryGradient(GradientBuilder& g) {
  const ValueId upstream = g.Grad("Out");
  if (g.Wants("Cos") || g.Wants("Sin")) TableGradients(g, upstream);
  if (!g.Wants("X")) return;
  g.Set("X", g.Emit("rotary_embedding",
                    {{"X", upstream}, {"Cos", g.Forward("Cos")}, {"Sin", g.Forward("Sin")}},
                    {{"inverse", !g.Bool("inverse")}, {"fixed_heads", g.Int("fixed_heads")}}));
}

ShardingRule RotarySharding(const OpView& op) {
  const char* const labels = op.Int("fixed_heads") == 0 ? "bsh." : "bs..";
  return {{{"X", labels}, {"Out", labels}, {"Cos", "s."}, {"Sin", "s."}}};
}

}  // namespace

// RoPE on X [batch, positions, heads, width], with tables [positions, width / 2] that serve both
// halves of a head, or [positions, width]. Element i of a head turns with element i + width / 2, as
// in transformers' Llama. The last `fixed_heads` heads stay as they are, as packed values must.
void DefineRotary(OpRegistry& ops) {
  ops.Add({.name = "rotary_embedding",
           .inputs = {"X", Slot("Cos").Fp32(), Slot("Sin").Fp32()},
           .outputs = {"Out"},
           .defaults = {{"inverse", false}, {"fixed_heads", 0}},
           .infer = InferRotary,
           .gradient = RotaryGradient,
           .sharding = RotarySharding,
           .overwrites = {{"Out", "X"}}});
}

}  // namespace shakedown
