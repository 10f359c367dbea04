#include "ops/scan/scan.h"

#include "ops/common/broadcast.h"
#include "ops/scan/family.h"

namespace shakedown {
namespace {

void InferCumsum(Inference& op) {
  Require(op.Type("X").dtype != DType::kBool, "it needs numbers, not bools");
  ScannedAxis(op);
  op.Set("Out", {op.Type("X").dtype, op.Bool("flatten") ? Shape{op.Size("X")} : op.Dims("X")});
}

void CumsumGradient(GradientBuilder& g) {
  Attributes attributes = g.attributes();
  attributes["reverse"] = !g.Bool("reverse");
  const ValueId sums = g.Emit("cumsum", {{"X", g.Grad("Out")}}, attributes);
  g.Set("X", g.Bool("flatten") ? Reshaped(g.builder(), sums, g.Dims("X")) : sums);
}

void InferArgExtreme(Inference& op) {
  const DType dtype = op.Int("dtype") == -1 ? DType::kInt64 : DTypeOfCode(op.Int("dtype"));
  Require(IsIndex(dtype), "indices cannot be {}", Name(dtype));
  Require(dtype == DType::kInt64 || ScannedAxis(op).length <= INT32_MAX,
          "the indices need 64 bits");
  Shape shape = op.Dims("X");
  if (op.Bool("flatten") || shape.empty()) {
    shape.assign(op.Bool("keepdims") ? shape.size() : 0, 1);
  } else {
    const int axis = NormalizeAxis(op.Int("axis"), op.Rank("X"));
    shape[axis] = 1;
    if (!op.Bool("keepdims")) shape.erase(shape.begin() + axis);
  }
  op.Set("Out", {dtype, shape});
}

ShardingRule ScanSharding(const OpView& op) {
  if (op.Bool("flatten") || op.Rank("X") == 0) return {};
  const int axis = NormalizeAxis(op.Int("axis"), op.Rank("X"));
  std::string in = Letters(op.Rank("X"));
  in[axis] = '.';
  return {{{"X", in}, {"Out", std::string(in).erase(axis, op.Rank("X") - op.Rank("Out"))}}};
}

}  // namespace

AroundAxis ScannedAxis(const OpView& op) {
  if (op.Bool("flatten") || op.Rank("X") == 0) return {.length = op.Size("X")};
  return AroundAxis::Of(op.Dims("X"), op.Int("axis"));
}

void DefineScans(OpRegistry& ops) {
  ops.Add({.name = "cumsum",
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"axis", -1}, {"flatten", false}, {"exclusive", false}, {"reverse", false}},
           .infer = InferCumsum,
           .gradient = CumsumGradient,
           .sharding = ScanSharding,
           .precision = Precision::kFull,
           .overwrites = {{"Out", "X"}}});

  for (const char* name : {"arg_max", "arg_min"}) {
    ops.Add({.name = name,
             .inputs = {"X"},
             .outputs = {"Out"},
             .defaults = {{"axis", 0},
                          {"flatten", false},
                          {"keepdims", false},
                          {"dtype", Code(DType::kInt64)}},
             .infer = InferArgExtreme,
             .sharding = ScanSharding});
  }
}

}  // namespace shakedown
