#include "ops/recurrent/rnn.h"

#include <map>

#include "ops/recurrent/family.h"

namespace shakedown {
namespace {

void RequireEntry(const OpView& op, const char* slot, int index, const Shape& shape) {
  const TensorType wanted{op.Type("Input").dtype, shape};
  Require(op.Type(slot, index) == wanted, "tensor {} of {} must be {}, but is {}", index, slot,
          ToString(wanted), ToString(op.Type(slot, index)));
}

void InferRnn(Inference& op) {
  op.RequireFloat("Input");
  op.RequireRank("Input", 3);
  const RnnShape shape = RnnShape::Of(op);
  if (!op.Bool("is_test") && op.Real("dropout_prob") != 0 && shape.layers > 1) {
    Fail(ErrorType::kUnimplemented, "dropout between layers is not supported");
  }
  op.RequireIndices("SequenceLength");
  op.RequireSize("SequenceLength", shape.batch);
  const int64_t rows = shape.gates() * shape.hidden;
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    for (int64_t direction = 0; direction < shape.directions; ++direction) {
      RequireEntry(op, "WeightList", shape.Weights(layer, direction),
                   {rows, shape.InputWidth(layer)});
      RequireEntry(op, "WeightList", shape.Weights(layer, direction) + 1, {rows, shape.hidden});
      for (const int i : {0, 1})
        RequireEntry(op, "WeightList", shape.Biases(layer, direction) + i, {rows});
    }
  }
  const int states = shape.cell == RnnShape::Cell::kLstm ? 2 : 1;
  Require(op.Count("PreState") == states, "PreState must have {} tensor(s)", states);
  for (int i = 0; i < states; ++i) {
    RequireEntry(op, "PreState", i, {shape.layers * shape.directions, shape.batch, shape.hidden});
    op.Set("State", op.Type("PreState", i));
  }
  op.Set("Out",
         {op.Type("Input").dtype, {shape.steps, shape.batch, shape.directions * shape.hidden}});
  for (const char* slot : {"Reserve", "DropoutState"}) op.Set(slot, {DType::kUint8, {0}});
}

double RnnFlops(const OpView& op) {
  double weights = 0;
  for (int i = 0; i < op.Count("WeightList"); ++i)
    weights += static_cast<double>(op.Type("WeightList", i).elements());
  return 2 * weights * static_cast<double>(Elements(op.Dims("Input"), 0, 2));
}

}  // namespace

RnnShape RnnShape::Of(const OpView& op) {
  const std::map<std::string, Cell> cells = {{"RNN_TANH", Cell::kTanh},
                                             {"RNN_RELU", Cell::kRelu},
                                             {"GRU", Cell::kGru},
                                             {"LSTM", Cell::kLstm}};
  Require(cells.contains(op.String("mode")), "there is no mode '{}'", op.String("mode"));
  const Shape& input = op.Dims("Input");
  const RnnShape shape{cells.at(op.String("mode")),
                       input[0],
                       input[1],
                       input[2],
                       op.Int("hidden_size"),
                       op.Int("num_layers"),
                       op.Bool("is_bidirec") ? 2 : 1};
  Require(shape.hidden > 0 && shape.hidden <= kMaxElements, "hidden_size cannot be {}",
          shape.hidden);
  const int count = op.Count("WeightList");
  Require(shape.layers > 0 && shape.layers <= count && count == 4 * shape.layers * shape.directions,
          "WeightList must have 4 tensors for each direction of {} layer(s)", shape.layers);
  return shape;
}

// It has no gradient, so the two outputs that only Paddle's would read hold nothing.
void DefineRnn(OpRegistry& ops) {
  const auto steps = [](const OpView& op) { return op.Dims("Input")[0] + 1; };
  ops.Add({.name = "rnn",
           .inputs = {"Input", Slot("PreState").Variadic(), Slot("WeightList").Variadic(),
                      Slot("SequenceLength").Optional().IndexesUpTo(steps)},
           .outputs = {"Out", Slot("State").Variadic(), Slot("Reserve").Optional().ShapeOnly(),
                       Slot("DropoutState").Optional().ShapeOnly()},
           .defaults = {{"mode", "RNN_TANH"},
                        {"hidden_size", 100},
                        {"num_layers", 1},
                        {"is_bidirec", false},
                        {"dropout_prob", 0.0},
                        {"is_test", false}},
           .infer = InferRnn,
           .flops = RnnFlops});
}

}  // namespace shakedown
