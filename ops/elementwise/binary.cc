#include <algorithm>

#include "ops/common/broadcast.h"
#include "ops/common/folding.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/elementwise/family.h"
#include "runtime/region.h"

namespace shakedown {
namespace {

Shape ResultShape(const OpView& op) {
  const int rank = std::max(op.Rank("X"), op.Rank("Y"));
  const int64_t axis = op.Int("axis");
  Require(axis >= -1 && axis < std::max(rank, 1), "axis {} is outside a tensor of rank {}", axis,
          rank);
  Require(op.Type("X").dtype == op.Type("Y").dtype, "X is {} but Y is {}", Name(op.Type("X").dtype),
          Name(op.Type("Y").dtype));
  return BroadcastShapes(PadShape(op.Dims("X"), rank, axis), PadShape(op.Dims("Y"), rank, axis));
}

template <typename T>
std::optional<T> Calculate(std::string_view name, T a, T b) {
  if (name == "elementwise_add") return Wrapping(a) + Wrapping(b);
  if (name == "elementwise_sub") return Wrapping(a) - Wrapping(b);
  if (name == "elementwise_mul") return Wrapping(a) * Wrapping(b);
  if (name == "elementwise_max") return Larger(a, b);
  if (name == "elementwise_min") return Smaller(a, b);
  if (name == "elementwise_pow") return Power(a, b);
  if (b == 0) return std::nullopt;
  if constexpr (std::is_integral_v<T>) {
    if (name == "elementwise_floordiv") return FloorDivide(a, b);
  }
  return name == "elementwise_mod" ? static_cast<T>(Modulo(a, b)) : static_cast<T>(Divide(a, b));
}

void InferArithmetic(Inference& op) {
  Require(op.Type("X").dtype != DType::kBool, "it needs numbers, not bools");
  if (op.def().name == "elementwise_floordiv") op.RequireIndices("X");
  const TensorType type{op.Type("X").dtype, ResultShape(op)};
  const auto element = [&]<typename T>(T, int64_t index) {
    const auto input = [&](std::string_view slot) {
      const Strides strides = StridesOf(PadShape(op.Dims(slot), type.rank(), op.Int("axis")));
      return KnownElement<T>(op, slot, StridedShape(type.shape, {strides}).OffsetsOf(index)[0]);
    };
    const std::optional<T> x = input("X");
    const std::optional<T> y = input("Y");
    return x && y ? Calculate(op.def().name, *x, *y) : std::nullopt;
  };
  op.Set("Out", type, Folded(type, element));
}

void RequireBits(const OpView& op) {
  Require(!IsFloat(op.Type("X").dtype), "it needs integers or bools, not {}",
          Name(op.Type("X").dtype));
}

ShardingRule BinarySharding(const OpView& op) {
  const Shape& out = op.Dims("Out");
  return {.of_slot = {{"X", BroadcastSubscripts(op.Dims("X"), out, op.Int("axis"))},
                      {"Y", BroadcastSubscripts(op.Dims("Y"), out, op.Int("axis"))},
                      {"Out", Letters(op.Rank("Out"))}},
          .linear = op.def().name == "elementwise_add" || op.def().name == "elementwise_sub"};
}

OpDef Binary(std::string name, std::function<void(Inference&)> infer) {
  return {.name = std::move(name),
          .inputs = {"X", "Y"},
          .outputs = {"Out"},
          .defaults = {{"axis", -1}},
          .infer = std::move(infer),
          .sharding = BinarySharding,
          .overwrites = {{"Out", "X"}, {"Out", "Y"}},
          .traits = {Trait::kElementwise}};
}

// The pieces that the gradient rules are written in.
class Terms {
 public:
  explicit Terms(GradientBuilder& g) : g_(g) {}

  ValueId Upstream() { return g_.Grad("Out"); }

  // An input with its dimensions where they broadcast from.
  ValueId Input(std::string_view slot) {
    if (g_.Int("axis") == -1) return g_.Forward(slot);
    const auto rank = static_cast<int>(std::max(g_.Dims("X").size(), g_.Dims("Y").size()));
    return Reshaped(g_.builder(), g_.Forward(slot), PadShape(g_.Dims(slot), rank, g_.Int("axis")));
  }
  ValueId Output() { return g_.Forward("Out"); }

  ValueId Apply(std::string_view op, ValueId a, ValueId b) {
    return g_.Emit(op, {{"X", a}, {"Y", b}});
  }
  ValueId Times(ValueId a, ValueId b) { return Apply("elementwise_mul", a, b); }
  ValueId Over(ValueId a, ValueId b) { return Apply("elementwise_div", a, b); }
  ValueId Affine(ValueId x, int scale, int bias) {
    return g_.Emit("scale", {{"X", x}}, {{"scale", scale}, {"bias", bias}});
  }
  ValueId Log(ValueId x) { return g_.Emit("log", {{"X", x}}); }

  // The upstream gradient where the comparison of X with Y holds, and zero elsewhere.
  ValueId Where(std::string_view comparison) {
    const ValueId holds = Apply(comparison, Input("X"), Input("Y"));
    const DType dtype = g_.builder().TypeOf(Upstream()).dtype;
    const Attributes types = {{"in_dtype", Code(DType::kBool)}, {"out_dtype", Code(dtype)}};
    return Times(Upstream(), g_.Emit("cast", {{"X", holds}}, types));
  }

 private:
  GradientBuilder& g_;
};

// An input's gradient at the shape of the result.
using Term = ValueId (*)(Terms&);

OpDef Arithmetic(std::string name, Term for_x, Term for_y) {
  OpDef def = Binary(std::move(name), InferArithmetic);
  def.keeps_zeros = def.name == "elementwise_mul";
  if (for_x == nullptr) return def;
  def.gradient = [=](GradientBuilder& g) {
    Terms terms(g);
    // Y first, so that X's gradient is the upstream gradient's last reader and can overwrite it.
    for (const auto& [slot, term] : {std::pair("Y", for_y), std::pair("X", for_x)}) {
      if (g.Wants(slot)) g.Set(slot, SumTo(g.builder(), term(terms), g.Dims(slot), g.Int("axis")));
    }
  };
  return def;
}

void DefineArithmetic(OpRegistry& ops) {
  const Term upstream = [](Terms& t) { return t.Upstream(); };
  ops.Add(Arithmetic("elementwise_add", upstream, upstream));
  ops.Add(Arithmetic("elementwise_sub", upstream,
                     [](Terms& t) { return t.Affine(t.Upstream(), -1, 0); }));
  ops.Add(Arithmetic(
      "elementwise_mul", [](Terms& t) { return t.Times(t.Upstream(), t.Input("Y")); },
      [](Terms& t) { return t.Times(t.Upstream(), t.Input("X")); }));
  ops.Add(Arithmetic(
      "elementwise_div", [](Terms& t) { return t.Over(t.Upstream(), t.Input("Y")); },
      [](Terms& t) {
        const ValueId product = t.Times(t.Upstream(), t.Output());
        return t.Affine(t.Over(product, t.Input("Y")), -1, 0);
      }));
  ops.Add(Arithmetic(
      "elementwise_max", [](Terms& t) { return t.Where("greater_than"); },
      [](Terms& t) { return t.Where("less_equal"); }));
  ops.Add(Arithmetic(
      "elementwise_min", [](Terms& t) { return t.Where("less_than"); },
      [](Terms& t) { return t.Where("greater_equal"); }));
  ops.Add(Arithmetic(
      "elementwise_pow",
      [](Terms& t) {
        const ValueId exponent = t.Affine(t.Input("Y"), 1, -1);
        const ValueId power = t.Apply("elementwise_pow", t.Input("X"), exponent);
        return t.Times(t.Upstream(), t.Times(power, t.Input("Y")));
      },
      [](Terms& t) {
        const ValueId x = t.Input("X");
        const ValueId power = t.Apply("elementwise_pow", x, t.Input("Y"));
        return t.Times(t.Upstream(), t.Times(power, t.Log(x)));
      }));
  ops.Add(Arithmetic("elementwise_mod", nullptr, nullptr));
  ops.Add(Arithmetic("elementwise_floordiv", nullptr, nullptr));
}

OpDef Unary(std::string name, std::function<void(Inference&)> infer) {
  return {.name = std::move(name),
          .inputs = {"X"},
          .outputs = {"Out"},
          .infer = std::move(infer),
          .sharding =
              [](const OpView& op) {
                return ElementwiseSharding(op, {"X", "Out"});
              },
          .overwrites = {{"Out", "X"}},
          .traits = {Trait::kElementwise}};
}

}  // namespace

void DefineBinary(OpRegistry& ops) {
  DefineArithmetic(ops);
  for (const char* name : {"equal", "not_equal", "less_than", "less_equal", "greater_than",
                           "greater_equal", "logical_and", "logical_or", "logical_xor"}) {
    ops.Add(Binary(name, [](Inference& op) { op.Set("Out", {DType::kBool, ResultShape(op)}); }));
  }
  for (const char* name : {"logical_not", "isfinite_v2", "isinf_v2", "isnan_v2"}) {
    ops.Add(Unary(name, [](Inference& op) { op.Set("Out", {DType::kBool, op.Dims("X")}); }));
  }
  for (const char* name : {"bitwise_and", "bitwise_or", "bitwise_xor"}) {
    ops.Add(Binary(name, [](Inference& op) {
      RequireBits(op);
      op.Set("Out", {op.Type("X").dtype, ResultShape(op)});
    }));
  }
  ops.Add(Unary("bitwise_not", [](Inference& op) {
    RequireBits(op);
    op.Set("Out", op.Type("X"));
  }));
}

}  // namespace shakedown
