#include <cmath>

#include "graph/tensor_type.h"
#include "ops/norm/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/norm/layer_norm_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

struct Tensors {
  explicit Tensors(const Binding& op)
      : rows(op.Size("Mean")),
        width(op.Size("X") / rows),
        epsilon(op.Float("epsilon")),
        x(op.Data("X")),
        scale(op.Data("Scale")),
        mean(op.Data("Mean")),
        variance(op.Data("Variance")) {}

  int64_t rows;
  int64_t width;
  float epsilon;
  const float* x;
  const float* scale;
  float* mean;
  float* variance;

  float InverseDeviation(int64_t row) const { return 1 / std::sqrt(variance[row] + epsilon); }

  template <typename Term>
  HWY_INLINE float RowMean(const Term& term) const {
    return static_cast<float>(SumVectors(width, term) / static_cast<double>(width));
  }

  template <typename Lanes>
  HWY_INLINE Vec Scaled(Vec v, Lanes at) const {
    return scale == nullptr ? v : v * at.Load(scale);
  }
};

void NormalizeRow(const Tensors t, int64_t row, const float* bias, float* y) {
  const float* const x = t.x + row * t.width;
  t.mean[row] = t.RowMean([&](auto at) SIMD_LAMBDA { return at.Load(x); });
  const Vec mean = Splat(t.mean[row]);
  t.variance[row] = t.RowMean([&](auto at) SIMD_LAMBDA {
    const Vec centred = at.Load(x) - mean;
    return centred * centred;
  });
  const Vec inverse = Splat(t.InverseDeviation(row));
  ForVectors(t.width, [&](auto at) SIMD_LAMBDA {
    const Vec scaled = t.Scaled((at.Load(x) - mean) * inverse, at);
    at.Store(bias == nullptr ? scaled : scaled + at.Load(bias), y);
  });
}

Launch BindLayerNorm(const Binding& op) {
  return [t = Tensors(op), bias = op.Data("Bias"), y = op.Data("Y")] {
    ParallelFor(t.rows, GrainFor(2 * t.width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) NormalizeRow(t, row, bias, y + row * t.width);
    });
  };
}

// Adds a row's contributions to `scale_sums` and `bias_sums`, and writes its `dx` unless that is
// null.
void DifferentiateRow(const Tensors t, int64_t row, const float* dy, float* dx, float* scale_sums,
                      float* bias_sums) {
  const float* const x = t.x + row * t.width;
  const Vec mean = Splat(t.mean[row]);
  const Vec inverse = Splat(t.InverseDeviation(row));
  const auto normal = [&](auto at) SIMD_LAMBDA { return (at.Load(x) - mean) * inverse; };
  const auto upstream = [&](auto at) SIMD_LAMBDA { return t.Scaled(at.Load(dy), at); };

  const Vec along = Splat(t.RowMean([&](auto at) SIMD_LAMBDA {
    at.Store(hn::MulAdd(at.Load(dy), normal(at), at.Load(scale_sums)), scale_sums);
    at.Store(at.Load(dy) + at.Load(bias_sums), bias_sums);
    return upstream(at) * normal(at);
  }));
  if (dx == nullptr) return;
  const Vec offset = Splat(t.RowMean(upstream));
  ForVectors(t.width, [&](auto at) SIMD_LAMBDA {
    at.Store((upstream(at) - offset - normal(at) * along) * inverse, dx);
  });
}

// The gradients of Scale and Bias are summed over groups of rows, then over the groups. The groups
// depend on the shape alone, so the result is the same for any number of threads.
int64_t GroupsOf(const OpView& op) { return std::min<int64_t>(CeilDiv(op.Size("Mean"), 32), 128); }

int64_t GradWorkspaceBytes(const OpView& op) {
  return 2 * GroupsOf(op) * op.Type("X").bytes() / op.Size("Mean");
}

void AddUpGroups(const float* sums, int64_t groups, int64_t width, float* out) {
  if (out == nullptr) return;
  ParallelVectors(width, groups, [=](auto at) SIMD_LAMBDA {
    Vec total = Splat(0);
    for (int64_t group = 0; group < groups; ++group)
      total = total + at.Load(sums + 2 * group * width);
    at.Store(total, out);
  });
}

Launch BindLayerNormGrad(const Binding& op) {
  return [t = Tensors(op), groups = GroupsOf(op), dy = op.Data("Y@GRAD"), dx = op.Data("X@GRAD"),
          dscale = op.Data("Scale@GRAD"), dbias = op.Data("Bias@GRAD"), sums = op.Workspace()] {
    ParallelFor(groups, GrainFor(t.rows / groups * 2 * t.width), [&](int64_t begin, int64_t end) {
      for (int64_t group = begin; group < end; ++group) {
        float* const own = sums + 2 * group * t.width;
        std::fill_n(own, 2 * t.width, 0.0F);
        for (int64_t row = t.rows * group / groups; row < t.rows * (group + 1) / groups; ++row) {
          const int64_t first = row * t.width;
          DifferentiateRow(t, row, dy + first, dx == nullptr ? dx : dx + first, own, own + t.width);
        }
      }
    });
    AddUpGroups(sums, groups, t.width, dscale);
    AddUpGroups(sums + t.width, groups, t.width, dbias);
  };
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("layer_norm", {BindLayerNorm, AllFloat32});
  kernels.Add("layer_norm_grad", {BindLayerNormGrad, AllFloat32, GradWorkspaceBytes});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddLayerNormCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
