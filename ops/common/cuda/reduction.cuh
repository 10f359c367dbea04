// Provides deterministic CUDA reductions, as steps that each take [outer, length, inner] to [outer,
// inner]. A long step is divided into pieces by its shape alone and nothing is atomic, so every run
// gives the same bits. Callers must provide ReductionWorkspace bytes of workspace.

#pragma once

#include <vector>

#include "ops/common/cuda/thread_group.cuh"

namespace shakedown::cuda {

// `Terms` loads the input: it has a pack size `kCount`, and maps an At to a reducer state for each
// of its elements. `Reducer` is as in thread_group.cuh, with a Finish(index, state) that stores a
// result.

struct ReductionPass : AroundAxis {
  constexpr int64_t piece() const { return inner == 1 ? 16384 : 128; }
  constexpr int64_t pieces() const { return CeilDiv(length, piece()); }
  constexpr int64_t results() const { return outer * pieces() * inner; }
};

inline std::vector<ReductionPass> PassesOf(const std::vector<AroundAxis>& steps) {
  std::vector<ReductionPass> passes;
  for (const AroundAxis& step : steps) {
    passes.push_back({step});
    while (passes.back().pieces() > 1) {
      passes.push_back({{step.outer, passes.back().pieces(), step.inner}});
    }
  }
  return passes;
}

template <typename Terms, typename Reducer>
struct PassBody {
  using State = typename Reducer::State;

  Terms terms;
  Reducer reducer;
  ReductionPass pass;
  // Null in the last pass.
  State* partials;

  __device__ void Emit(int64_t index, const State& state) const {
    if (partials != nullptr) {
      partials[index] = state;
    } else {
      reducer.Finish(index, state);
    }
  }
};

// For inner == 1: a thread group for each piece.
template <typename Terms, typename Reducer>
struct ReduceRows : PassBody<Terms, Reducer> {
  ThreadGroup group;

  __device__ void operator()() const {
    const ReductionPass& shape = this->pass;
    group.ForEach(shape.results(), [&](int64_t index) {
      const int64_t start = index % shape.pieces() * shape.piece();
      const Line line{group, index / shape.pieces() * shape.length + start,
                      std::min(shape.piece(), shape.length - start)};
      const auto state = line.Reduce<Reducer, Terms::kCount>(
          [&](auto at) { return ReducePack<Reducer>(this->terms(at)); });
      if (group.rank() == 0) this->Emit(index, state);
    });
  }
};

// A block takes one piece of a strip of columns: N columns for each lane, and every eighth row for
// each warp.
template <typename Terms, typename Reducer>
struct ReduceColumns : PassBody<Terms, Reducer> {
  using State = typename Reducer::State;
  static constexpr int kWarps = kThreads / kWarp;

  constexpr int columns_a_lane() const {
    return this->pass.inner % Terms::kCount == 0 ? Terms::kCount : 1;
  }
  constexpr int64_t strips() const { return CeilDiv(this->pass.inner, kWarp * columns_a_lane()); }
  constexpr int64_t tiles() const { return this->pass.outer * this->pass.pieces() * strips(); }

  template <int N>
  __device__ void ReduceTile(int64_t tile, State* of_warp) const {
    const ReductionPass& shape = this->pass;
    const int64_t result_row = tile / strips();
    const int64_t first_column = tile % strips() * kWarp * N;
    const int64_t start = result_row % shape.pieces() * shape.piece();
    const int64_t end = std::min(start + shape.piece(), shape.length);
    const int64_t origin = result_row / shape.pieces() * shape.length * shape.inner;
    const int thread = static_cast<int>(threadIdx.x);
    const int64_t column = first_column + thread % kWarp * N;

    auto states = At<N>::Make([](int) { return Reducer::Identity(); });
    for (int64_t row = start + thread / kWarp; row < end && column < shape.inner; row += kWarps) {
      const auto more = this->terms(At<N>{origin + row * shape.inner + column});
      states = At<N>::Make([&](int i) { return Reducer::Combine(states[i], more[i]); });
    }
#pragma unroll
    for (int i = 0; i < N; ++i) of_warp[thread * N + i] = states[i];
    __syncthreads();
    if (thread < kWarp * N && first_column + thread < shape.inner) {
      State state = of_warp[thread];
      for (int warp = 1; warp < kWarps; ++warp) {
        state = Reducer::Combine(state, of_warp[warp * kWarp * N + thread]);
      }
      this->Emit(result_row * shape.inner + first_column + thread, state);
    }
    __syncthreads();
  }

  __device__ void operator()() const {
    __shared__ State of_warp[kThreads * Terms::kCount];
    for (int64_t tile = blockIdx.x; tile < tiles(); tile += gridDim.x) {
      // NOLINTNEXTLINE(bugprone-branch-clone): only where a pack holds one number
      columns_a_lane() == 1 ? ReduceTile<1>(tile, of_warp)
                            : ReduceTile<Terms::kCount>(tile, of_warp);
    }
  }
};

template <typename State>
struct Partials {
  static constexpr int kCount = 1;
  const State* states;

  __device__ std::array<State, 1> operator()(At<1> at) const { return {states[at.index]}; }
};

template <typename Terms, typename Reducer>
Launch BindPass(Gpu& gpu, const PassBody<Terms, Reducer>& body) {
  if (body.pass.inner == 1) {
    const ThreadGroup group = ThreadGroup::For(body.pass.length);
    return BindThreads(gpu, ReduceRows<Terms, Reducer>{body, group},
                       body.pass.results() * group.size);
  }
  const ReduceColumns<Terms, Reducer> columns{body};
  return BindThreads(gpu, columns, columns.tiles() * kThreads);
}

template <typename Reducer>
int64_t ReductionWorkspace(const std::vector<AroundAxis>& steps) {
  const std::vector<ReductionPass> passes = PassesOf(steps);
  int64_t states = 0;
  for (size_t i = 0; i + 1 < passes.size(); ++i) states += passes[i].results();
  return states * static_cast<int64_t>(sizeof(typename Reducer::State));
}

template <typename Terms, typename Reducer>
Launch BindReduction(Gpu& gpu, const std::vector<AroundAxis>& steps, const Terms& terms,
                     const Reducer& reducer, void* workspace) {
  using State = typename Reducer::State;
  const std::vector<ReductionPass> passes = PassesOf(steps);
  std::vector<Launch> launches;
  const State* in = nullptr;
  auto* out = static_cast<State*>(workspace);
  for (const ReductionPass& pass : passes) {
    State* const partials = &pass == &passes.back() ? nullptr : out;
    launches.push_back(
        launches.empty()
            ? BindPass<Terms, Reducer>(gpu, {terms, reducer, pass, partials})
            : BindPass<Partials<State>, Reducer>(gpu, {{in}, reducer, pass, partials}));
    if (partials != nullptr) in = std::exchange(out, out + pass.results());
  }
  return InSequence(std::move(launches));
}

}  // namespace shakedown::cuda
