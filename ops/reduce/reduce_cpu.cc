#include "ops/common/axis.h"
#include "ops/reduce/family.h"
#include "ops/reduce/reduce.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/reduce/reduce_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// A reduction maps each element with First, and reduces the results with Combine. `Rest` is the
// reduction that carries on from partial results.
struct Sum {
  using Rest = Sum;
  static constexpr float kIdentity = 0;
  static HWY_INLINE Vec First(Vec x) { return x; }
  static HWY_INLINE Vec Combine(Vec a, Vec b) { return a + b; }
};

struct SumOfSquares : Sum {
  static HWY_INLINE Vec First(Vec x) { return x * x; }
};

struct Maximum : Sum {
  using Rest = Maximum;
  static constexpr float kIdentity = -kInfinity;
  static HWY_INLINE Vec Combine(Vec a, Vec b) { return MaxOrNaN(a, b); }
};

struct Minimum : Sum {
  using Rest = Minimum;
  static constexpr float kIdentity = kInfinity;
  static HWY_INLINE Vec Combine(Vec a, Vec b) { return MinOrNaN(a, b); }
};

// Reduces pieces of `length`, so [outer, length, inner] becomes [outer, pieces, inner]. The pieces
// depend on the shape alone: threads get work to share, sums stay short enough to be accurate, and
// the result is the same for any number of threads.
struct Pass : AroundAxis {
  int64_t piece() const { return inner == 1 ? 2048 : 64; }
  int64_t pieces() const { return CeilDiv(length, piece()); }
  int64_t results() const { return outer * pieces() * inner; }
};

std::vector<Pass> PassesOf(const OpView& op) {
  std::vector<Pass> passes;
  for (const AroundAxis& step : ReductionSteps(op)) {
    passes.push_back({step});
    while (passes.back().pieces() > 1)
      passes.push_back({{step.outer, passes.back().pieces(), step.inner}});
  }
  return passes;
}

template <typename Reduction>
float ReduceRun(const float* run, int64_t count) {
  Vec total = Splat(Reduction::kIdentity);
  ForVectors(count, [&](auto at) SIMD_LAMBDA {
    total = Reduction::Combine(total, Reduction::First(at.Load(run, Reduction::kIdentity)));
  });
  std::array<float, kLanes> lanes;
  hn::StoreU(total, Floats(), lanes.data());
  Vec result = Splat(lanes[0]);
  for (int64_t i = 1; i < kLanes; ++i) result = Reduction::Combine(result, Splat(lanes[i]));
  return hn::GetLane(result);
}

template <typename Reduction>
void ReduceRows(const float* rows, int64_t count, int64_t stride, int64_t width, float factor,
                float* out) {
  ForVectors(width, [&](auto at) SIMD_LAMBDA { at.Store(Reduction::First(at.Load(rows)), out); });
  for (int64_t i = 1; i < count; ++i) {
    ForVectors(width, [&, row = rows + i * stride](auto at) SIMD_LAMBDA {
      at.Store(Reduction::Combine(at.Load(out), Reduction::First(at.Load(row))), out);
    });
  }
  ForVectors(width, [&](auto at) SIMD_LAMBDA { at.Store(at.Load(out) * Splat(factor), out); });
}

template <typename Reduction>
void RunPass(const Pass& pass, const float* in, float factor, float* out) {
  // Columns are taken in strips whose running totals stay in the first-level cache.
  const int64_t strip = std::min<int64_t>(pass.inner, 2048);
  const int64_t strips = CeilDiv(pass.inner, strip);
  const int64_t pieces = pass.pieces();
  const int64_t grain = GrainFor(std::min(pass.piece(), pass.length) * strip);
  ParallelFor(pass.outer * pieces * strips, grain, [&](int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; ++task) {
      const int64_t result = task / strips;
      const int64_t column = task % strips * strip;
      const int64_t start = result % pieces * pass.piece();
      const int64_t count = std::min(pass.piece(), pass.length - start);
      const float* first = in + (result / pieces * pass.length + start) * pass.inner + column;
      if (pass.inner == 1) {
        out[result] = ReduceRun<Reduction>(first, count) * factor;
      } else {
        ReduceRows<Reduction>(first, count, pass.inner, std::min(strip, pass.inner - column),
                              factor, out + result * pass.inner + column);
      }
    }
  });
}

int64_t WorkspaceBytes(const OpView& op) {
  const std::vector<Pass> passes = PassesOf(op);
  int64_t floats = 0;
  for (size_t i = 0; i + 1 < passes.size(); ++i) floats += passes[i].results();
  return floats * int64_t{sizeof(float)};
}

template <typename Reduction, bool Averages = false>
Launch BindReduction(const Binding& op) {
  const float factor =
      Averages ? static_cast<float>(op.Size("Out")) / static_cast<float>(op.Size("X")) : 1;
  return [=, passes = PassesOf(op), x = op.Data("X"), out = op.Data("Out"),
          workspace = op.Workspace()] {
    const float* in = x;
    float* partial = workspace;
    for (size_t i = 0; i < passes.size(); ++i) {
      const bool last = i + 1 == passes.size();
      const auto run = i == 0 ? RunPass<Reduction> : RunPass<typename Reduction::Rest>;
      run(passes[i], in, last ? factor : 1, last ? out : partial);
      if (!last) in = std::exchange(partial, partial + passes[i].results());
    }
  };
}

void AddKernels(KernelRegistry& kernels) {
  const auto add = [&](const char* name, Launch (*bind)(const Binding&)) {
    kernels.Add(name, {bind, AllFloat32, WorkspaceBytes});
  };
  add("reduce_sum", BindReduction<Sum>);
  add("reduce_mean", BindReduction<Sum, true>);
  add("mean", BindReduction<Sum, true>);
  add("reduce_max", BindReduction<Maximum>);
  add("reduce_min", BindReduction<Minimum>);
  add("squared_l2_norm", BindReduction<SumOfSquares>);
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddReductionsCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
