#pragma once

#include <vector>

#include "ops/common/cuda/team.cuh"

namespace shakedown::cuda {

// Reductions over steps that each take [outer, length, inner] to [outer, inner]. A long step is cut
// into pieces by its shape alone and nothing is atomic, so every run gives the same bits.
//
// `Terms` has a `kCount`, and called with an At gives a state for each of its elements.
// `Fold` is as in team.cuh, with a Finish(index, state) that stores a result.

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

template <typename Terms, typename Fold>
struct PassBody {
  using State = typename Fold::State;

  Terms terms;
  Fold fold;
  ReductionPass pass;
  // Null in the last pass.
  State* partials;

  __device__ void Emit(int64_t index, const State& state) const {
    if (partials != nullptr) {
      partials[index] = state;
    } else {
      fold.Finish(index, state);
    }
  }
};

// For inner == 1: a team for each piece.
template <typename Terms, typename Fold>
struct ReduceRows : PassBody<Terms, Fold> {
  Team team;

  __device__ void operator()() const {
    const ReductionPass& shape = this->pass;
    team.ForEach(shape.results(), [&](int64_t index) {
      const int64_t start = index % shape.pieces() * shape.piece();
      const Line line{team, index / shape.pieces() * shape.length + start,
                      std::min(shape.piece(), shape.length - start)};
      const auto state = line.Reduce<Fold, Terms::kCount>(
          [&](auto at) { return FoldPack<Fold>(this->terms(at)); });
      if (team.rank() == 0) this->Emit(index, state);
    });
  }
};

// A block takes one piece of a strip of columns: N columns for each lane, and every eighth row for
// each warp.
template <typename Terms, typename Fold>
struct ReduceColumns : PassBody<Terms, Fold> {
  using State = typename Fold::State;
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

    auto states = At<N>::Make([](int) { return Fold::Identity(); });
    for (int64_t row = start + thread / kWarp; row < end && column < shape.inner; row += kWarps) {
      const auto more = this->terms(At<N>{origin + row * shape.inner + column});
      states = At<N>::Make([&](int i) { return Fold::Combine(states[i], more[i]); });
    }
#pragma unroll
    for (int i = 0; i < N; ++i) of_warp[thread * N + i] = states[i];
    __syncthreads();
    if (thread < kWarp * N && first_column + thread < shape.inner) {
      State state = of_warp[thread];
      for (int warp = 1; warp < kWarps; ++warp) {
        state = Fold::Combine(state, of_warp[warp * kWarp * N + thread]);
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

template <typename Terms, typename Fold>
Launch BindPass(Gpu& gpu, const PassBody<Terms, Fold>& body) {
  if (body.pass.inner == 1) {
    const Team team = Team::For(body.pass.length);
    return BindThreads(gpu, ReduceRows<Terms, Fold>{body, team}, body.pass.results() * team.size);
  }
  const ReduceColumns<Terms, Fold> columns{body};
  return BindThreads(gpu, columns, columns.tiles() * kThreads);
}

template <typename Fold>
int64_t ReductionWorkspace(const std::vector<AroundAxis>& steps) {
  const std::vector<ReductionPass> passes = PassesOf(steps);
  int64_t states = 0;
  for (size_t i = 0; i + 1 < passes.size(); ++i) states += passes[i].results();
  return states * static_cast<int64_t>(sizeof(typename Fold::State));
}

template <typename Terms, typename Fold>
Launch BindReduction(Gpu& gpu, const std::vector<AroundAxis>& steps, const Terms& terms,
                     const Fold& fold, void* workspace) {
  using State = typename Fold::State;
  const std::vector<ReductionPass> passes = PassesOf(steps);
  std::vector<Launch> launches;
  const State* in = nullptr;
  auto* out = static_cast<State*>(workspace);
  for (const ReductionPass& pass : passes) {
    State* const partials = &pass == &passes.back() ? nullptr : out;
    launches.push_back(launches.empty()
                           ? BindPass<Terms, Fold>(gpu, {terms, fold, pass, partials})
                           : BindPass<Partials<State>, Fold>(gpu, {{in}, fold, pass, partials}));
    if (partials != nullptr) in = std::exchange(out, out + pass.results());
  }
  return InSequence(std::move(launches));
}

}  // namespace shakedown::cuda
