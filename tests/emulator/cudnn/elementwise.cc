// Pointwise operations, random masks, reductions and reshapes.

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>
#include <type_traits>

#include "tests/emulator/cudnn/kernels.h"

namespace emulator::cudnn {
namespace {

// Calls `visit` with the mode's function of one, two or three floats, if it is modelled.
template <typename Visit>
void WithFunction(cudnnPointwiseMode_t mode, Visit visit) {
  switch (mode) {
    case CUDNN_POINTWISE_IDENTITY:
      return visit([](float x) { return x; });
    case CUDNN_POINTWISE_NEG:
      return visit([](float x) { return -x; });
    case CUDNN_POINTWISE_EXP:
      return visit([](float x) { return std::exp(x); });
    case CUDNN_POINTWISE_LOG:
      return visit([](float x) { return std::log(x); });
    case CUDNN_POINTWISE_TANH_FWD:
      return visit([](float x) { return std::tanh(x); });
    case CUDNN_POINTWISE_CMP_NEQ:
      return visit([](float x, float b) { return x != b; });
    case CUDNN_POINTWISE_MAX:
      return visit([](float x, float b) { return std::fmax(x, b); });
    case CUDNN_POINTWISE_ADD:
      return visit([](float x, float b) { return x + b; });
    case CUDNN_POINTWISE_SUB:
      return visit([](float x, float b) { return x - b; });
    case CUDNN_POINTWISE_MUL:
      return visit([](float x, float b) { return x * b; });
    case CUDNN_POINTWISE_DIV:
      return visit([](float x, float b) { return x / b; });
    case CUDNN_POINTWISE_CMP_GT:
      return visit([](float x, float b) { return x > b; });
    case CUDNN_POINTWISE_CMP_GE:
      return visit([](float x, float b) { return x >= b; });
    case CUDNN_POINTWISE_CMP_LT:
      return visit([](float x, float b) { return x < b; });
    case CUDNN_POINTWISE_CMP_LE:
      return visit([](float x, float b) { return x <= b; });
    case CUDNN_POINTWISE_BINARY_SELECT:
      return visit([](float x, float b, float t) { return t != 0 ? x : b; });
    default:
      return;
  }
}

template <typename Function>
constexpr size_t kArity = std::is_invocable_v<Function, float>          ? 1
                          : std::is_invocable_v<Function, float, float> ? 2
                                                                        : 3;

// One row of an input, broadcast to the output's length.
struct Row {
  const float* data = nullptr;
  int64_t step = 0;

  float operator[](int64_t i) const { return data[i * step]; }
};

Row RowOf(const Tensor& tensor, const Values& values, const Dims& index, const Dims& output) {
  if (values.size() == 1) return {values.data(), 0};
  return {&values[SharedOffset(index, output, tensor.dims)], tensor.dims.back() > 1};
}

Values Indices(const Dims& dims, int64_t axis) {
  const bool along_row = axis + 1 == std::ssize(dims);
  Values y(Count(dims));
  float* out = y.data();
  ForEachRow(dims, [&](const Dims& index) {
    for (int64_t i = 0; i < dims.back(); ++i) *out++ = along_row ? i : index[axis];
  });
  return y;
}

}  // namespace

size_t PointwiseArity(cudnnPointwiseMode_t mode) {
  size_t arity = mode == CUDNN_POINTWISE_GEN_INDEX ? 1 : 0;
  WithFunction(mode, [&]<typename Function>(Function) { arity = kArity<Function>; });
  return arity;
}

Values Pointwise(const Operation& op, const Inputs& inputs) {
  const Dims& dims = op.outputs[0].dims;
  if (op.pointwise == CUDNN_POINTWISE_GEN_INDEX) return Indices(dims, op.axis);
  const int64_t length = dims.back();
  Values y(Count(dims));
  float* out = y.data();
  ForEachRow(dims, [&](const Dims& index) {
    Row in[3];
    for (size_t i = 0; i < inputs.size(); ++i) in[i] = RowOf(op.inputs[i], *inputs[i], index, dims);
    WithFunction(op.pointwise, [&]<typename Function>(Function function) {
      for (int64_t i = 0; i < length; ++i) {
        if constexpr (kArity<Function> == 1) out[i] = function(in[0][i]);
        if constexpr (kArity<Function> == 2) out[i] = function(in[0][i], in[1][i]);
        if constexpr (kArity<Function> == 3) out[i] = function(in[0][i], in[1][i], in[2][i]);
      }
    });
    out += length;
  });
  return y;
}

Values Draw(const Operation& op, const Inputs& inputs) {
  std::seed_seq seeds{static_cast<int>(inputs[0]->front()), static_cast<int>(inputs[1]->front())};
  std::mt19937 random(seeds);
  std::bernoulli_distribution is_one(op.probability);
  Values y(Count(op.outputs[0].dims));
  for (float& each : y) each = is_one(random) ? 1 : 0;
  return y;
}

Values Reduce(const Operation& op, const Values& x) {
  const Dims &from = op.inputs[0].dims, &to = op.outputs[0].dims;
  const bool adds = op.reduction == CUDNN_REDUCE_TENSOR_ADD;
  const int64_t step = to.back() > 1;
  Values y(Count(to), adds ? 0 : -std::numeric_limits<float>::infinity());
  const float* in = x.data();
  ForEachRow(from, [&](const Dims& index) {
    float* out = &y[SharedOffset(index, from, to)];
    for (int64_t i = 0; i < from.back(); ++i, ++in, out += step) {
      *out = adds ? *out + *in : std::max(*out, *in);
    }
  });
  return y;
}

// The output is another view of the input's memory, which is how attention transposes.
Values Reshape(const Operation& op, const Values& x) {
  Tensor from = op.inputs[0], to = op.outputs[0];
  from.type = to.type = CUDNN_DATA_FLOAT;
  Values memory(Span(from));
  Scatter(from, x, memory.data());
  return Gather(to, memory.data());
}

}  // namespace emulator::cudnn
