#include "ops/common/broadcast.h"
#include "ops/index/family.h"

namespace shakedown {
namespace {

int64_t IndexedLength(const OpView& op) {
  return op.Dims("Input")[NormalizeAxis(op.Int("Axis"), op.Rank("Input"))];
}

// Returns the type of the elements that Index picks.
TensorType PickedType(const Inference& op) {
  op.RequireIndices("Index");
  op.RequireRank("Index", op.Rank("Input"));
  const int axis = NormalizeAxis(op.Int("Axis"), op.Rank("Input"));
  TensorType picked = op.Type("Input");
  picked.shape[axis] = op.Dims("Index")[axis];
  Require(picked.shape == op.Dims("Index"), "Index {} may differ from Input {} only along axis {}",
          ToString(op.Dims("Index")), ToString(op.Dims("Input")), axis);
  return picked;
}

void InferPut(Inference& op) {
  op.RequireType("Value", PickedType(op));
  const std::string& reduce = op.String("Reduce");
  Require(reduce == "assign" || reduce == "add" || reduce == "mul" || reduce == "amax" ||
              reduce == "amin",
          "Reduce must be assign, add, mul, amax or amin, not '{}'", reduce);
  op.Set("Result", op.Type("Input"));
}

// The pieces that the gradient rules are written in.
class IndexedTerms {
 public:
  explicit IndexedTerms(GradientBuilder& g) : g_(g) {}

  ValueId Take(ValueId from) {
    return g_.Emit("take_along_axis", {{"Input", from}, {"Index", g_.Forward("Index")}},
                   {{"Axis", g_.Int("Axis")}});
  }
  ValueId Put(ValueId into, ValueId values, const char* reduce) {
    return g_.Emit("put_along_axis",
                   {{"Input", into}, {"Index", g_.Forward("Index")}, {"Value", values}},
                   {{"Axis", g_.Int("Axis")}, {"Reduce", reduce}});
  }
  ValueId Like(const char* slot, double value) {
    return g_.Emit("fill_any_like", {{"X", g_.Forward(slot)}}, {{"value", value}});
  }
  ValueId Apply(const char* op, ValueId x, ValueId y) { return g_.Emit(op, {{"X", x}, {"Y", y}}); }
  ValueId Times(ValueId x, ValueId y) { return Apply("elementwise_mul", x, y); }
  // 1 where the two are the same number, and else 0. The op `equal` would allow a small difference.
  ValueId Same(ValueId x, ValueId y) {
    const ValueId same = Apply("logical_and", Apply("less_equal", x, y), Apply("less_equal", y, x));
    return CastTo(g_.builder(), same, g_.builder().TypeOf(x).dtype);
  }

 private:
  GradientBuilder& g_;
};

// Each factor gets the product of the others, which is found without dividing by zero.
void PutProductGradient(GradientBuilder& g, IndexedTerms& t) {
  const ValueId zeros = t.Same(g.Forward("Value"), t.Like("Value", 0));
  const ValueId safe = t.Apply("elementwise_add", g.Forward("Value"), zeros);
  const ValueId other_zeros =
      t.Apply("elementwise_sub", t.Take(t.Put(t.Like("Input", 0), zeros, "add")), zeros);
  const ValueId product = t.Times(g.Grad("Result"), t.Put(g.Forward("Input"), safe, "mul"));
  if (g.Wants("Input")) g.Set("Input", t.Put(g.Grad("Result"), g.Forward("Value"), "mul"));
  if (!g.Wants("Value")) return;
  g.Set("Value", t.Times(t.Apply("elementwise_div", t.Take(product), safe),
                         t.Same(other_zeros, t.Like("Value", 0))));
}

// As in PyTorch, the elements that tie for an extreme share its gradient.
void PutGradient(GradientBuilder& g) {
  IndexedTerms t(g);
  const std::string& reduce = g.String("Reduce");
  if (reduce == "mul") return PutProductGradient(g, t);
  ValueId for_input = g.Grad("Result");
  ValueId for_values = t.Take(for_input);
  if (reduce == "assign") for_input = t.Put(for_input, t.Like("Value", 0), "assign");
  if (reduce == "amax" || reduce == "amin") {
    const ValueId input_wins = t.Same(g.Forward("Input"), g.Forward("Result"));
    const ValueId value_wins = t.Same(g.Forward("Value"), t.Take(g.Forward("Result")));
    const ValueId share =
        t.Apply("elementwise_div", for_input, t.Put(input_wins, value_wins, "add"));
    for_input = t.Times(input_wins, share);
    for_values = t.Times(value_wins, t.Take(share));
  }
  if (g.Wants("Input")) g.Set("Input", for_input);
  if (g.Wants("Value")) g.Set("Value", for_values);
}

ShardingRule AlongAxisSharding(const OpView& op) {
  std::string lines = Letters(op.Rank("Input"));
  lines[NormalizeAxis(op.Int("Axis"), op.Rank("Input"))] = '.';
  return {{{"Input", lines}, {"Index", lines}, {"Value", lines}, {"Result", lines}}};
}

}  // namespace

// PyTorch's gather and scatter: each element of Index picks one element of its line along `Axis`.
// A negative index counts from the end. Values for the same place are applied in their order.
void DefineAlongAxis(OpRegistry& ops) {
  const Slot index = Slot("Index").IndexesUpTo(IndexedLength);
  ops.Add({.name = "take_along_axis",
           .inputs = {"Input", index},
           .outputs = {"Result"},
           .defaults = {{"Axis", 0}},
           .infer = [](Inference& op) { op.Set("Result", PickedType(op)); },
           .gradient =
               [](GradientBuilder& g) {
                 IndexedTerms t(g);
                 g.Set("Input", t.Put(t.Like("Input", 0), g.Grad("Result"), "add"));
               },
           .sharding = AlongAxisSharding,
           .traits = {Trait::kDataMovement}});
  ops.Add({.name = "put_along_axis",
           .inputs = {"Input", index, "Value"},
           .outputs = {"Result"},
           .defaults = {{"Axis", 0}, {"Reduce", "assign"}},
           .fixed = {{"Include_self", true}},
           .infer = InferPut,
           .gradient = PutGradient,
           .sharding = AlongAxisSharding});
}

}  // namespace shakedown
