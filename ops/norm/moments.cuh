#pragma once

#include "ops/common/cuda/thread_group.cuh"

namespace shakedown::cuda {

// The mean and the variance in one pass, with no difference of large sums (Chan, Golub and LeVeque,
// "Updating formulae and a pairwise algorithm for computing sample variances").
struct MomentsReducer {
  struct State {
    float count;
    float mean;
    // The sum of squared distances from the mean.
    float squares;
  };

  __device__ static State Identity() { return {0, 0, 0}; }
  __device__ static State Combine(State a, State b) {
    const float count = a.count + b.count;
    const float distance = b.mean - a.mean;
    const float shift = distance * (a.count == 0 ? 1 : __fdividef(b.count, count));
    return {count, a.mean + shift, a.squares + b.squares + distance * a.count * shift};
  }

  template <size_t N>
  __device__ static State Of(const std::array<float, N>& values) {
    State state{N, ReducePack<SumReducer>(values) / N, 0};
    for (const float value : values) state.squares += (value - state.mean) * (value - state.mean);
    return state;
  }
};

// Sums for the gradients of a norm's scale and bias. Either output may be null.
struct AffineGradients : TwoSumsReducer {
  float* dscale;
  float* dbias;

  __device__ void Finish(int64_t index, State sums) const {
    if (dscale != nullptr) dscale[index] = sums.first;
    if (dbias != nullptr) dbias[index] = sums.second;
  }
};

}  // namespace shakedown::cuda
