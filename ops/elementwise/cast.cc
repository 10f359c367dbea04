#include "graph/gradient_builder.h"
#include "ops/common/convert.h"
#include "ops/common/folding.h"
#include "ops/elementwise/family.h"

namespace shakedown {
namespace {

void InferCast(Inference& op) {
  Require(op.Int("out_dtype") >= 0, "attribute out_dtype is missing");
  const TensorType type{DTypeOfCode(op.Int("out_dtype")), op.Dims("X")};
  op.Set("Out", type, Folded(type, [&]<typename T>(T, int64_t index) {
           const auto convert = [](const auto& number) {
             return number ? std::optional(ConvertNumber<T>(*number)) : std::nullopt;
           };
           return IsFloat(op.Type("X").dtype) ? convert(KnownElement<double>(op, "X", index))
                                              : convert(KnownElement<int64_t>(op, "X", index));
         }));
}

}  // namespace

void DefineCast(OpRegistry& ops) {
  ops.Add({.name = "cast",
           .inputs = {"X"},
           .outputs = {"Out"},
           // Paddle wants `in_dtype` in the file, but goes by the tensor's own type, as we do.
           .defaults = {{"in_dtype", -1}, {"out_dtype", -1}},
           .infer = InferCast,
           .gradient =
               [](GradientBuilder& g) {
                 const DType original = g.builder().TypeOf(g.Forward("X")).dtype;
                 g.Set("X",
                       g.Emit("cast", {{"X", g.Grad("Out")}},
                              {{"in_dtype", g.Int("out_dtype")}, {"out_dtype", Code(original)}}));
               },
           .sharding =
               [](const OpView& op) {
                 ShardingRule rule = ElementwiseSharding(op, {"X", "Out"});
                 rule.linear = IsFloat(op.Type("X").dtype) && IsFloat(op.Type("Out").dtype);
                 return rule;
               },
           .overwrites = {{"Out", "X"}},
           .traits = {Trait::kElementwise, Trait::kCast}});
}

}  // namespace shakedown
