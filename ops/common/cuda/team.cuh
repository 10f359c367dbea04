#pragma once

#include "ops/common/axis.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {

// A fold has a trivial `State` made of 32-bit words, an `Identity()` and a `Combine(a, b)`.
struct SumFold {
  using State = float;
  __device__ static State Identity() { return 0; }
  __device__ static State Combine(State a, State b) { return a + b; }
};

struct TwoSumsFold {
  struct State {
    float first;
    float second;
  };
  __device__ static State Identity() { return {0, 0}; }
  __device__ static State Combine(State a, State b) {
    return {a.first + b.first, a.second + b.second};
  }
};

// Gives every lane the fold over the warp.
template <typename Fold>
__device__ typename Fold::State FoldWarp(typename Fold::State state) {
  using State = typename Fold::State;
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
    state = Fold::Combine(state, exchanged([&](uint32_t word) {
                            return __shfl_xor_sync(kWholeWarp, word, distance);
                          }));
  }
  // Lanes have combined in different orders, and must not differ even by rounding.
  return exchanged([](uint32_t word) { return __shfl_sync(kWholeWarp, word, 0); });
}

// The threads that work together on one row: a single thread, a warp or a whole block.
struct Team {
  int size;

  // Enough threads that each has a few packs of the row.
  static Team For(int64_t length, int block = kThreads) {
    return {length <= 8 ? 1 : length <= int64_t{8} * block ? kWarp : block};
  }

  __device__ int rank() const { return static_cast<int>(threadIdx.x) & (size - 1); }

  // Calls body(i) for this team's share of [0, count).
  template <typename Body>
  __device__ void ForEach(int64_t count, const Body& body) const {
    for (int64_t i = GridThread() / size; i < count; i += GridThreads() / size) body(i);
  }

  // Gives every member the fold over the team. It is also a barrier for the team.
  template <typename Fold>
  __device__ typename Fold::State Reduce(typename Fold::State state) const {
    if (size == 1) return state;
    __syncwarp();
    state = FoldWarp<Fold>(state);
    if (size == kWarp) return state;

    __shared__ typename Fold::State of_warp[kWarp];
    const int lane = static_cast<int>(threadIdx.x) % kWarp;
    if (lane == 0) of_warp[threadIdx.x / kWarp] = state;
    __syncthreads();
    state = lane < size / kWarp ? of_warp[lane] : Fold::Identity();
    // The next call writes the same places.
    __syncthreads();
    return FoldWarp<Fold>(state);
  }
};

// The elements begin, begin + stride and so on, which one team works on.
struct Line {
  Team team;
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
    for (int64_t i = team.rank(); i < packs; i += team.size) body(At<N>{begin + head + i * N});
    for (int64_t i = team.rank(); i < length - packs * N; i += team.size) {
      body(At<1>{begin + (i < head ? i : i + packs * N) * stride});
    }
  }

  // The fold of term(at), which is one state for all of a pack.
  template <typename Fold, int N, typename Term>
  __device__ typename Fold::State Reduce(const Term& term) const {
    typename Fold::State state = Fold::Identity();
    Each<N>([&](auto at) { state = Fold::Combine(state, term(at)); });
    return team.Reduce<Fold>(state);
  }
};

// The lines of a tensor along one axis. Where they are strided each has a thread, so that
// neighbouring threads still read neighbouring elements.
struct Lines {
  explicit Lines(const AroundAxis& of, int block = kThreads)
      : shape(of), team(of.inner == 1 ? Team::For(of.length, block) : Team{1}) {}

  int64_t threads() const { return shape.outer * shape.inner * team.size; }

  // Calls body(index, line) for this team's share.
  template <typename Body>
  __device__ void ForEach(const Body& body) const {
    team.ForEach(shape.outer * shape.inner, [&](int64_t index) {
      const int64_t outer = shape.inner == 1 ? index : index / shape.inner;
      const int64_t begin = index + outer * (shape.length - 1) * shape.inner;
      body(index, Line{team, begin, shape.length, shape.inner});
    });
  }

  AroundAxis shape;
  Team team;
};

// Folds the elements of a pack.
template <typename Fold, typename States>
__device__ typename Fold::State FoldPack(const States& states) {
  typename Fold::State state = states[0];
#pragma unroll
  for (size_t i = 1; i < states.size(); ++i) state = Fold::Combine(state, states[i]);
  return state;
}

}  // namespace shakedown::cuda
