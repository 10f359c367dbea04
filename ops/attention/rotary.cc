#include "graph/gradient_builder.h"
#include "ops/attention/family.h"

namespace shakedown {

namespace {

void InferRotary(Inference& op) {
  op.RequireFloat("X");
  op.RequireRank("X", 4);
  const Shape& x = op.Dims("X");
  Require(x[3] % 2 == 0, "rotary positions need heads of an even width, not {}", x[3]);
  for (const char* table : {"Cos", "Sin"})
    op.RequireType(table, {DType::kFloat32, {x[1], x[3] / 2}});
  op.Set("Out", op.Type("X"));
}

// The rotation is linear in X, and its transpose turns by the opposite angle. The tables' gradients
// are those of the written-out form.
void RotaryGradient(GradientBuilder& g) {
  const ValueId upstream = g.Grad("Out");
  if (g.Wants("Cos") || g.Wants("Sin")) {
    const auto halves = [&](ValueId value) {
      return g.builder().Add("split", {{"X", value}}, {{"axis", 3}, {"num", 2}}).Operands("Out");
    };
    const Values x = halves(g.Forward("X"));
    const Values dy = halves(upstream);
    const auto apply = [&](const char* op, ValueId a, ValueId b) {
      return g.Emit(op, {{"X", a}, {"Y", b}});
    };
    const auto total = [&](const char* op, int i, int j) {
      const ValueId each = apply(op, apply("elementwise_mul", dy[i], x[j]),
                                 apply("elementwise_mul", dy[1 - i], x[1 - j]));
      return g.Emit("reduce_sum", {{"X", each}}, {{"dim", Ints{0, 2}}});
    };
    const int turned = g.Bool("inverse") ? 0 : 1;
    if (g.Wants("Cos")) g.Set("Cos", total("elementwise_add", 0, 0));
    if (g.Wants("Sin")) g.Set("Sin", total("elementwise_sub", turned, 1 - turned));
  }
  if (!g.Wants("X")) return;
  g.Set("X", g.Emit("rotary_embedding",
                    {{"X", upstream}, {"Cos", g.Forward("Cos")}, {"Sin", g.Forward("Sin")}},
                    {{"inverse", !g.Bool("inverse")}}));
}

}  // namespace

// RoPE on X [batch, positions, heads, width], with tables [positions, width / 2]. Element i of a
// head turns with element i + width / 2, as in transformers' Llama.
void DefineRotary(OpRegistry& ops) {
  ops.Add(
      {.name = "rotary_embedding",
       .inputs = {"X", Slot("Cos").Fp32(), Slot("Sin").Fp32()},
       .outputs = {"Out"},
       .defaults = {{"inverse", false}},
       .infer = InferRotary,
       .gradient = RotaryGradient,
       .sharding =
           [](const OpView& /*op*/) {
             return ShardingRule{{{"X", "bsh."}, {"Out", "bsh."}, {"Cos", "s."}, {"Sin", "s."}}};
           },
       .overwrites = {{"Out", "X"}}});
}

}  // namespace shakedown
