// Provides the reference kernel of the rnn op, with one launch per time step, direction and layer.

#pragma once

#include <cmath>
#include <utility>
#include <vector>

#include "ops/common/reference_kernel.h"
#include "ops/recurrent/rnn.h"

namespace shakedown {

// The workspace has, in fp32, two layers' outputs and then two steps' states, each used in turn.
inline int64_t RnnLayerFloats(const OpView& op) {
  return op.Int("num_layers") > 1 ? op.Size("Out") : 0;
}
inline int64_t RnnWorkspaceBytes(const OpView& op) {
  return (2 * RnnLayerFloats(op) + 4 * op.Size("PreState")) * int64_t{sizeof(float)};
}

// One step of one direction of one layer, with an item for each hidden unit of each sample. Past a
// sample's length its output is zero and its state stays.
template <typename Target>
struct RnnStep {
  using Tensor = TensorAs<Target, double>;

  static Tensor Scratch(const Binding& op, int64_t offset) {
    Tensor tensor(op, "Input");
    tensor.data = reinterpret_cast<std::byte*>(op.Workspace() + offset);
    tensor.dtype = DType::kFloat32;
    return tensor;
  }
  static Tensor Between(const Binding& op, int64_t layer) {
    return Scratch(op, layer % 2 * RnnLayerFloats(op));
  }
  // The hidden (0) or the cell (1) state after so many steps.
  static Tensor StateAfter(const Binding& op, int which, int64_t steps) {
    if (steps == 0 || steps == op.Dims("Input")[0]) {
      return {op, steps == 0 ? "PreState" : "State", which % op.Count("State")};
    }
    return Scratch(op, 2 * RnnLayerFloats(op) + (steps % 2 * 2 + which) * op.Size("PreState"));
  }

  RnnStep(const Binding& op, const RnnShape& of, int64_t layer, int64_t which_way, int64_t done)
      : shape(of),
        x(layer == 0 ? Tensor(op, "Input") : Between(op, layer - 1)),
        out(layer + 1 == shape.layers ? Tensor(op, "Out") : Between(op, layer)),
        x_weights(op, "WeightList", shape.Weights(layer, which_way)),
        h_weights(op, "WeightList", shape.Weights(layer, which_way) + 1),
        x_biases(op, "WeightList", shape.Biases(layer, which_way)),
        h_biases(op, "WeightList", shape.Biases(layer, which_way) + 1),
        h(StateAfter(op, 0, done)),
        c(StateAfter(op, 1, done)),
        next_h(StateAfter(op, 0, done + 1)),
        next_c(StateAfter(op, 1, done + 1)),
        lengths(op, "SequenceLength"),
        direction(which_way),
        time(direction == 0 ? done : shape.steps - 1 - done),
        width(shape.InputWidth(layer)),
        items(shape.batch * shape.hidden),
        first_state((layer * shape.directions + direction) * items) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const int64_t hidden = shape.hidden;
    const int64_t sample = i / hidden;
    const int64_t unit = i % hidden;
    const int64_t row = time * shape.batch + sample;
    const auto from_x = [&](int gate) {
      const int64_t at = gate * hidden + unit;
      return x_biases[at] + Target::Dot(x_weights, at * width, x, row * width, width);
    };
    const auto from_h = [&](int gate) {
      const int64_t at = gate * hidden + unit;
      return h_biases[at] + Target::Dot(h_weights, at * hidden, h, first_state + i - unit, hidden);
    };
    const auto gate = [&](int which) { return 1 / (1 + exp(-from_x(which) - from_h(which))); };

    const bool runs = !lengths.exists() || time < lengths[sample];
    double state = h[first_state + i];
    double cell = c[first_state + i];
    if (runs && shape.cell == RnnShape::Cell::kLstm) {
      cell = gate(1) * cell + gate(0) * tanh(from_x(2) + from_h(2));
      state = gate(3) * tanh(cell);
    } else if (runs && shape.cell == RnnShape::Cell::kGru) {
      const double fresh = tanh(from_x(2) + gate(0) * from_h(2));
      state = fresh + gate(1) * (state - fresh);
    } else if (runs) {
      const double sum = from_x(0) + from_h(0);
      state = shape.cell == RnnShape::Cell::kTanh ? tanh(sum) : sum < 0 ? 0 : sum;
    }
    next_h.Set(first_state + i, state);
    if (shape.cell == RnnShape::Cell::kLstm) next_c.Set(first_state + i, cell);
    out.Set((row * shape.directions + direction) * hidden + unit, runs ? state : 0);
  }

  RnnShape shape;
  Tensor x, out, x_weights, h_weights, x_biases, h_biases, h, c, next_h, next_c;
  TensorAs<Target, int64_t> lengths;
  int64_t direction, time, width, items, first_state;
};

template <typename Target>
Launch BindRnn(const Binding& op) {
  const RnnShape shape = RnnShape::Of(op);
  std::vector<Launch> steps;
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    for (int64_t direction = 0; direction < shape.directions; ++direction) {
      for (int64_t done = 0; done < shape.steps; ++done) {
        steps.push_back(Target::Bind(op, RnnStep<Target>(op, shape, layer, direction, done)));
      }
    }
  }
  return InSequence(std::move(steps));
}

template <typename Target>
void AddRecurrentReferenceKernels(KernelRegistry& kernels) {
  const auto supports = [](const OpView& op) { return Target::Takes(op) && NoFloat64(op); };
  kernels.Add("rnn", {BindRnn<Target>, supports, RnnWorkspaceBytes});
}

}  // namespace shakedown
