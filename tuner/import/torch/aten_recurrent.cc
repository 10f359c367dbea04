// Lowers LSTM, GRU and plain recurrent layers, unrolled over their positions.
#include <algorithm>

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {
namespace {

// The hidden state, and for an LSTM the cell, after a position whose input is projected already.
Exprs NextState(std::string_view kind, const Expr& input, const Exprs& state, const Expr& weight,
                const Expr& bias) {
  const Expr hidden = Linear(state[0], weight, bias);
  const auto gates = [](const Expr& all, int count) {
    return Split(all, -1, Ints(count, all.size(-1) / count));
  };
  if (kind.starts_with("rnn"))
    return {Apply(kind.starts_with("rnn_relu") ? "relu" : "tanh", input + hidden)};
  if (kind.starts_with("gru")) {
    const Exprs x = gates(input, 3);
    const Exprs h = gates(hidden, 3);
    const Expr candidate = Tanh(x[2] + Sigmoid(x[0] + h[0]) * h[2]);
    return {candidate + Sigmoid(x[1] + h[1]) * (state[0] - candidate)};
  }
  Require(state.size() == 2, "an LSTM needs a hidden state and a cell");
  const Exprs all = gates(input + hidden, 4);
  const Expr cell = Sigmoid(all[1]) * state[1] + Sigmoid(all[0]) * Tanh(all[2]);
  return {Sigmoid(all[3]) * Tanh(cell), cell};
}

Exprs StateOf(AtenCall& c) {
  return c.op().starts_with("lstm") ? c.Tensors("hx") : Exprs{c.Tensor("hx")};
}

// One direction of one layer, on [positions, batch, features]. Its weights are those for the input
// and the state, their biases if it has any, and an LSTM's projection if it has one.
Expr RunDirection(AtenCall& c, const Expr& x, std::span<const Expr> weights, bool backwards,
                  Exprs& state) {
  const bool has_biases = c.Flag("has_biases");
  Require(weights.size() >= (has_biases ? 4 : 2), "it has too few weights");
  Exprs steps =
      Split(Linear(x, weights[0], has_biases ? weights[2] : Expr()), 0, Ints(x.size(0), 1));
  if (backwards) std::ranges::reverse(steps);
  for (Expr& step : steps) {
    state =
        NextState(c.op(), Squeeze(step, 0), state, weights[1], has_biases ? weights[3] : Expr());
    if (weights.size() % 2 == 1) state[0] = Linear(state[0], weights.back(), {});
    step = Unsqueeze(state[0], 0);
  }
  if (backwards) std::ranges::reverse(steps);
  return Cat(steps, 0);
}

Exprs RunLayers(AtenCall& c) {
  constexpr int64_t kMostPositions = 4096;
  if (c.Has("batch_sizes")) Fail(ErrorType::kUnimplemented, "packed sequences are not supported");
  Expr x = c.Flag("batch_first") ? Transpose(c.Self(), 0, 1) : c.Self();
  Require(x.size(0) <= kMostPositions, "it is unrolled, for at most {} positions", kMostPositions);
  const Exprs weights = c.Tensors("params");
  const Exprs first_states = StateOf(c);
  const int64_t directions = c.Flag("bidirectional") ? 2 : 1;
  const int64_t count = c.Sizes("num_layers", 1)[0] * directions;
  const double chance = c.Real("dropout") * c.Real("train");
  std::vector<Exprs> last_states(first_states.size());
  Exprs outputs;
  for (int64_t i = 0; i < count; ++i) {
    Exprs state;
    for (const Expr& all : first_states) state.push_back(Select(all, 0, i));
    const int64_t each = std::ssize(weights) / count;
    outputs.push_back(
        RunDirection(c, x, std::span(weights).subspan(i * each, each), i % directions == 1, state));
    for (size_t j = 0; j < state.size(); ++j) last_states[j].push_back(Unsqueeze(state[j], 0));
    if (std::ssize(outputs) == directions)
      x = Dropout(Cat(std::exchange(outputs, {}), -1), i + 1 < count ? chance : 0);
  }
  Exprs results = {c.Flag("batch_first") ? Transpose(x, 0, 1) : x};
  for (const Exprs& states : last_states) results.push_back(Cat(states, 0));
  return results;
}

}  // namespace

void AddRecurrentLayers(AtenLowerings& ops) {
  ops.Add("lstm gru rnn_tanh rnn_relu", RunLayers);
  ops.Add("lstm_cell gru_cell rnn_tanh_cell rnn_relu_cell", [](AtenCall& c) {
    return NextState(c.op(), Linear(c.Self(), c.Tensor("w_ih"), c.Tensor("b_ih")), StateOf(c),
                     c.Tensor("w_hh"), c.Tensor("b_hh"));
  });
}

}  // namespace shakedown::aten
