// Lets a CUDA kernel assign each row to a thread group (one thread, a warp or a block) and reduce
// over that group. All threads of a group must call a reduction together, and all get the same
// bits.

#pragma once

#include "ops/common/axis.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {

// A reducer has a trivial `State` made of 32-bit words, an `Identity()` and a `Combine(a, b)`.
struct SumReducer {
  using State = float;
  __device__ static State Identity() { return 0; }
  __device__ static State Combine(State a, State b) { return a + b; }
};

struct TwoSumsReducer {
  struct State {
    float first;
    float second;
  };
  __device__ static State Identity() { return {0, 0}; }
  __device__ static State Combine(State a, State b) {
    return {a.first + b.first, a.second + b.second};
  }
};

// Gives every lane the reduction over the warp.
template <typename Reducer>
__device__ typename Reducer::State ReduceWarp(typename Reducer::State state) {
  using State = typename Reducer::State;
  const auto exchanged = [&](const auto& shuffle) {
    std::array<uint32_t, sizeof(State) / 4> words;
    memcpy(&words, &state, sizeof(State));
#pragma unroll
    for (size_t i = 0; i < words.size(); ++i) words[i] = shuffle(words[i]);
    State other;
    memcpy(&other, &words, sizeof(State));
    return other;
  };
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    state = Reducer::Combine(state, exchanged([&](uint32_t word) {
                               return __shfl_xor_sync(kWholeWarp, word, distance);
                             }));
  }
  // Lanes have combined in different orders, and must not differ even by rounding.
  return exchanged([](uint32_t word) { return __shfl_sync(kWholeWarp, word, 0); });
}

// The threads that work together on one row: a single thread, a warp or a whole block.
struct ThreadGroup {
  int size;

  // Enough threads that each has a few packs of the row.
  static ThreadGroup For(int64_t length, int block = kThreads) {
    return {length <= 8 ? 1 : length <= int64_t{8} * block ? kWarp : block};
  }

  __device__ int rank() const { return static_cast<int>(threadIdx.x) & (size - 1); }

  // Calls body(i) for this thread group's share of [0, count).
  template <typename Body>
  __device__ void ForEach(int64_t count, const Body& body) const {
    for (int64_t i = GridThread() / size; i < count; i += GridThreads() / size) body(i);
  }

  // Gives every member the reduction over the thread group. It is also a barrier for the thread
  // group.
  template <typename Reducer>
  __device__ typename Reducer::State Reduce(typename Reducer::State state) const {
    if (size == 1) return state;
    __syncwarp();
    state = ReduceWarp<Reducer>(state);
    if (size == kWarp) return state;

    __shared__ typename Reducer::State of_warp[kWarp];
    const int lane = static_cast<int>(threadIdx.x) % kWarp;
    if (lane == 0) of_warp[threadIdx.x / kWarp] = state;
    __syncthreads();
    state = lane < size / kWarp ? of_warp[lane] : Reducer::Identity();
    // The next call writes the same places.
    __syncthreads();
    return ReduceWarp<Reducer>(state);
  }
};

// The elements begin, begin + stride and so on, which one thread group works on.
struct Line {
  ThreadGroup group;
  int64_t begin;
  int64_t length;
  int64_t stride = 1;
  bool packed = true;

  // Calls body(at) for this thread's share, which is the same in every call. The elements before
  // the first multiple of N and after the last go singly, so a row of odd length still has packs.
  template <int N, typename Body>
  __device__ void Each(const Body& body) const {
    const int64_t head = packed && stride == 1 ? std::min((N - begin % N) % N, length) : length;
    const int64_t packs = (length - head) / N;
    for (int64_t i = group.rank(); i < packs; i += group.size) body(At<N>{begin + head + i * N});
    for (int64_t i = group.rank(); i < length - packs * N; i += group.size) {
      body(At<1>{begin + (i < head ? i : i + packs * N) * stride});
    }
  }

  // The reduction of term(at), which is one state for all of a pack.
  template <typename Reducer, int N, typename Term>
  __device__ typename Reducer::State Reduce(const Term& term) const {
    typename Reducer::State state = Reducer::Identity();
    Each<N>([&](auto at) { state = Reducer::Combine(state, term(at)); });
    return group.Reduce<Reducer>(state);
  }
};

// The lines of a tensor along one axis. Where they are strided each has a thread, so that
// neighbouring threads still read neighbouring elements.
struct Lines {
  explicit Lines(const AroundAxis& of, int block = kThreads)
      : shape(of), group(of.inner == 1 ? ThreadGroup::For(of.length, block) : ThreadGroup{1}) {}

  int64_t threads() const { return shape.outer * shape.inner * group.size; }

  // Calls body(index, line) for this thread group's share.
  template <typename Body>
  __device__ void ForEach(const Body& body) const {
    group.ForEach(shape.outer * shape.inner, [&](int64_t index) {
      const int64_t outer = shape.inner == 1 ? index : index / shape.inner;
      const int64_t begin = index + outer * (shape.length - 1) * shape.inner;
      body(index, Line{group, begin, shape.length, shape.inner});
    });
  }

  AroundAxis shape;
  ThreadGroup group;
};

// Reduces the elements of a pack.
template <typename Reducer, typename States>
__device__ typename Reducer::State ReducePack(const States& states) {
  typename Reducer::State state = states[0];
#pragma unroll
  for (size_t i = 1; i < states.size(); ++i) state = Reducer::Combine(state, states[i]);
  return state;
}

}  // namespace shakedown::cuda
