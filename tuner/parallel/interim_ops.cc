#include "tuner/parallel/interim_ops.h"

#include <algorithm>
#include "graph/passes/rewriter.h"
#include "ops/common/broadcast.h"
#include "tuner/parallel/token_dispatch.h"

namespace shakedown {
namespace {

OpDef ReshardDef(const char* name) {
  const auto infer = [](Inference& op) {
    TensorType type = op.Type("X");
    if (op.Int("split") >= 0) type.shape.at(op.Int("split")) /= op.Int("parts");
    if (op.Int("join") >= 0) type.shape.at(op.Int("join")) *= op.Int("parts");
    op.Set("Out", type);
  };
  const auto rule = [](const OpView& op) {
    std::string letters = Letters(op.Rank("X"));
    for (const char* dimension : {"split", "join"}) {
      if (op.Int(dimension) >= 0) letters[op.Int(dimension)] = '.';
    }
    return ShardingRule{.of_slot = {{"X", letters}, {"Out", letters}}, .linear = true};
  };
  return {.name = name,
          .inputs = {"X"},
          .outputs = {"Out"},
          .defaults = {{"ring_id", 0}, {"parts", 1}, {"split", -1}, {"join", -1}},
          .infer = infer,
          .sharding = rule,
          .traits = {Trait::kCollective, Trait::kReshard}};
}

// [a, b, c] -> [b, a, c], on a tensor of that size.
ValueId Swapped(Builder& builder, ValueId value, int64_t a, int64_t b) {
  if (a == 1 || b == 1) return value;
  const ValueId blocks =
      Reshaped(builder, value, {a, b, builder.TypeOf(value).elements() / (a * b)});
  return builder.Emit("transpose2", {{"X", blocks}}, {{"axis", Ints{1, 0, 2}}});
}

ValueId Expand(Builder& builder, const OpView& op, ValueId value) {
  const int64_t parts = op.Int("parts");
  const int64_t split = op.Int("split");
  const int64_t join = op.Int("join");
  if (split >= 0) value = Swapped(builder, value, Elements(op.Dims("X"), 0, split), parts);
  Attributes attributes = {{"ring_id", op.Int("ring_id")}};
  if (split < 0 || join < 0) attributes["nranks"] = parts;
  value = builder.Emit(split < 0  ? "c_allgather"
                       : join < 0 ? "c_reducescatter"
                                  : "alltoall",
                       {{"X", Reshaped(builder, value, {op.Size("X")})}}, attributes);
  if (join >= 0) value = Swapped(builder, value, parts, Elements(op.Dims("Out"), 0, join));
  return Reshaped(builder, value, op.Dims("Out"));
}

}  // namespace

OpRegistry WithInterimOps(OpRegistry registry) {
  const auto rule = [](const OpView& op) {
    return ElementwiseSharding(op, {"X", "Out", "X@GRAD", "Out@GRAD"});
  };
  registry.Add({.name = kUseParameter,
                .inputs = {"X"},
                .outputs = {"Out"},
                .infer = [](Inference& op) { op.Set("Out", op.Type("X")); },
                .gradient = UseGradOp,
                .sharding = rule,
                .keeps_zeros = true,
                .traits = {Trait::kParameterUse}});
  registry.Add({.name = "use_parameter_grad",
                .inputs = {Slot("X").ShapeOnly(), "Out@GRAD"},
                .outputs = {"X@GRAD"},
                .defaults = {{"groups", Ints()}},
                .infer = [](Inference& op) { op.Set("X@GRAD", op.Type("Out@GRAD")); },
                .sharding = rule,
                .keeps_zeros = true,
                .traits = {Trait::kParameterGradient}});
  for (const char* name : {"all_gather_dim", "reduce_scatter_dim", "all_to_all_dim"})
    registry.Add(ReshardDef(name));
  DefineTokenExchange(registry);
  return registry;
}

Program ExpandReshards(Program program, const OpRegistry& registry) {
  if (std::ranges::none_of(program.ops, [](const Op& op) { return op.Is(Trait::kReshard); }))
    return program;
  Rewriter rewriter(registry, program);
  return rewriter.Run([&](const Op& op) {
    if (!op.Is(Trait::kReshard)) return rewriter.Copy(op);
    const OpView view(program, op);
    rewriter.Replace(view.Operand("Out"),
                     Expand(rewriter.builder(), view, rewriter.Mapped(view.Operand("X"))));
  });
}

ValueId PaddedTo(Builder& builder, ValueId value, int dimension, int64_t size) {
  const Shape shape = builder.TypeOf(value).shape;
  if (shape[dimension] == size) return value;
  Ints paddings(2 * shape.size());
  paddings[2 * dimension + 1] = size - shape[dimension];
  return builder.Emit("pad", {{"X", value}}, {{"paddings", paddings}});
}

ValueId TrimmedTo(Builder& builder, ValueId value, int dimension, int64_t size) {
  if (builder.TypeOf(value).shape[dimension] == size) return value;
  return builder.Emit("slice", {{"Input", value}},
                      {{"axes", Ints{dimension}}, {"starts", Ints{0}}, {"ends", Ints{size}}});
}

ValueId EmitLocalShard(Builder& builder, ValueId value, const DimShard& shard) {
  value = Reshaped(builder, value, shard.Before(builder.TypeOf(value).shape));
  return builder.Emit(
      "take_part", {{"X", PaddedTo(builder, value, shard.axis(), shard.parts * shard.size)}},
      {{"axis", shard.axis()}, {"parts", shard.parts}, {"ring_id", shard.group_id}});
}

}  // namespace shakedown
