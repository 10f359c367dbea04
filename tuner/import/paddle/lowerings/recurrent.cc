// Lowers the rnn op for training, by unrolling it over its positions. For inference it has a
// kernel.

#include <map>
#include <utility>

#include "tuner/import/paddle/lowerings/lowerings.h"
#include "tuner/import/torch/aten_function.h"

namespace shakedown {
namespace {

constexpr int64_t kMostUnrolledPositions = 4096;

// One direction of one layer, on [positions, batch, features]. Past a sample's length its output is
// zero and its state stays.
Expr UnrollDirection(const std::string& cell, const Expr& x, const Expr& lengths,
                     const Exprs& weights, bool backwards, Exprs& state) {
  Exprs steps = Split(x, 0, Ints(x.size(0), 1));
  for (int64_t done = 0; done < x.size(0); ++done) {
    const int64_t position = backwards ? x.size(0) - 1 - done : done;
    AtenArguments arguments = {{"input", Squeeze(steps[position], 0)},
                               {"hx", state},
                               {"w_ih", weights[0]},
                               {"w_hh", weights[1]},
                               {"b_ih", weights[2]},
                               {"b_hh", weights[3]}};
    if (state.size() == 1) arguments[1].second = state[0];
    const Exprs next = CallAtenForAll(cell, arguments);
    const Expr runs = lengths ? lengths > static_cast<double>(position) : Expr();
    for (size_t i = 0; i < state.size(); ++i)
      state[i] = runs ? Where(runs, next.at(i), state[i]) : next.at(i);
    steps[position] = Unsqueeze(runs ? Where(runs, next[0], 0) : next[0], 0);
  }
  return Cat(steps, 0);
}

// WeightList has the two weights of each direction of each layer, and then their two biases.
void UnrollLayers(PaddleCall& c) {
  static const std::map<std::string, std::string> cells = {{"LSTM", "lstm_cell"},
                                                           {"GRU", "gru_cell"},
                                                           {"RNN_TANH", "rnn_tanh_cell"},
                                                           {"RNN_RELU", "rnn_relu_cell"}};
  const std::string mode = c.Text("mode", "RNN_TANH");
  Require(cells.contains(mode), "there is no mode '{}'", mode);
  const size_t directions = c.Flag("is_bidirec") ? 2 : 1;
  const size_t count = c.Size("num_layers") * directions;
  const Exprs weights = c.List("WeightList");
  const Exprs first_states = c.List("PreState");
  Require(weights.size() == 4 * count,
          "WeightList must have 4 tensors for each direction of each layer");
  const Expr lengths = c.Has("SequenceLength") ? Reshape(c.In("SequenceLength"), {-1, 1}) : Expr();
  Expr x = c.In("Input");
  std::vector<Exprs> last_states(first_states.size());
  Exprs outputs;
  for (size_t i = 0; i < count; ++i) {
    Exprs state;
    for (const Expr& all : first_states) state.push_back(Select(all, 0, static_cast<int64_t>(i)));
    const Exprs own = {weights[2 * i], weights[2 * i + 1], weights[2 * (count + i)],
                       weights[2 * (count + i) + 1]};
    outputs.push_back(UnrollDirection(cells.at(mode), x, lengths, own, i % directions == 1, state));
    for (size_t j = 0; j < state.size(); ++j) last_states[j].push_back(Unsqueeze(state[j], 0));
    if (outputs.size() == directions)
      x = Dropout(Cat(std::exchange(outputs, {}), -1),
                  i + 1 < count ? c.Real("dropout_prob", 0) : 0);
  }
  Exprs states;
  for (const Exprs& parts : last_states) states.push_back(Cat(parts, 0));
  c.Set("Out", x);
  c.SetList("State", states);
}

bool TrainsUnrolled(const PaddleCall& c) {
  const TensorType input = c.TypeOf("Input");
  return !c.Flag("is_test") && (c.may_train() || c.Real("dropout_prob", 0) != 0) &&
         input.rank() == 3 && input.shape[0] <= kMostUnrolledPositions;
}

}  // namespace

void AddRecurrentLowerings(PaddleLowerings& ops) {
  ops.Add("rnn", PaddleLowering{UnrollLayers, TrainsUnrolled});
}

}  // namespace shakedown
