#pragma once

#include "graph/op_view.h"

namespace shakedown {

// The sizes of an rnn op. Input is [steps, batch, width], and each state has a [batch, hidden]
// matrix for each direction of each layer.
struct RnnShape {
  enum class Cell { kTanh, kRelu, kGru, kLstm };

  Cell cell = Cell::kTanh;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t width = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t directions = 1;

  static RnnShape Of(const OpView& op);

  int64_t gates() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
  int64_t InputWidth(int64_t layer) const { return layer == 0 ? width : directions * hidden; }
  // The place in WeightList of a cell's input weights, which its state's follow. The biases come
  // after all the weights, in the same order.
  int Weights(int64_t layer, int64_t direction) const {
    return static_cast<int>(2 * (layer * directions + direction));
  }
  int Biases(int64_t layer, int64_t direction) const { return Weights(layers + layer, direction); }
};

}  // namespace shakedown
