#pragma once

#include <cfloat>

#include "ops/common/cuda/thread_group.cuh"

namespace shakedown::cuda {

// The maximum and the sum of exp(x - max) in one pass (Milakov and Gimelshein, "Online normalizer
// calculation for softmax"). A NaN makes the sum NaN.
struct SoftmaxReducer {
  struct State {
    float max;
    float total;
  };
  // Finite, so that a part of a line which is all -infinity subtracts no infinity from another.
  __device__ static State Identity() { return {-FLT_MAX, 0}; }
  __device__ static State Combine(State a, State b) {
    const float max = fmaxf(a.max, b.max);
    return {max, a.total * __expf(a.max - max) + b.total * __expf(b.max - max)};
  }
};

template <typename T>
__device__ SoftmaxReducer::State SoftmaxSumsOf(const Line& line, const T* x) {
  return line.Reduce<SoftmaxReducer, kPack<T>>([&](auto at) {
    const auto values = at.Load(x);
    SoftmaxReducer::State state = SoftmaxReducer::Identity();
    for (const float value : values) state.max = fmaxf(state.max, value);
    for (const float value : values) state.total += __expf(value - state.max);
    return state;
  });
}

// `out` may be `x`. The second read of the line comes from the cache.
template <typename T>
__device__ SoftmaxReducer::State SoftmaxOfLine(const Line& line, const T* x, T* out) {
  const SoftmaxReducer::State sums = SoftmaxSumsOf(line, x);
  const float inverse = 1 / sums.total;
  line.Each<kPack<T>>([&](auto at) {
    const auto values = at.Load(x);
    at.Store(out, [&](int i) { return __expf(values[i] - sums.max) * inverse; });
  });
  return sums;
}

}  // namespace shakedown::cuda
