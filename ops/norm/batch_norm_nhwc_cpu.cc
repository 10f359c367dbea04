// Batch norm with the channels last. The tensor is a matrix [rows, channels], which is read row by
// row: first summed in groups of rows, and then over the groups. The groups depend on the shape
// alone, so the result is the same for any number of threads.
#include "ops/norm/batch_norm.h"
#include "ops/norm/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/norm/batch_norm_nhwc_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/common/lines_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

struct RowGroups {
  explicit RowGroups(const OpView& op)
      : channels(op.Size("Scale")),
        rows(op.Size("X") / channels),
        // A group stays in the second-level cache between its two passes.
        height(std::clamp<int64_t>(32768 / channels, 32, 256)),
        count(CeilDiv(rows, height)) {}

  // The workspace has three tables [groups, channels], and three rows of coefficients.
  int64_t table() const { return count * channels; }
  int64_t WorkspaceBytes() const { return 3 * (table() + channels) * int64_t{sizeof(float)}; }

  // Calls body(offset of the group in a table, first row, end row) on all threads.
  template <typename Body>
  void Each(const Body& body) const {
    ParallelFor(count, GrainFor(height * channels), [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t group = begin; group < end; ++group)
        body(group * channels, group * height, std::min((group + 1) * height, rows));
    });
  }

  // Calls body(offset of the row, lanes within the row).
  template <typename Body>
  HWY_INLINE void ForRows(int64_t first, int64_t end, const Body& body) const {
    for (int64_t row = first; row < end; ++row) {
      ForVectorsBetween(0, channels,
                        [body, start = row * channels](auto at) SIMD_LAMBDA { body(start, at); });
    }
  }

  int64_t channels;
  int64_t rows;
  int64_t height;
  int64_t count;
};

struct Forward {
  explicit Forward(const Binding& op)
      : groups(op),
        running(UsesRunningStatistics(op)),
        momentum(op.Float("momentum")),
        variance_factor(RunningVarianceFactor(op)),
        epsilon(op.Float("epsilon")),
        x(op.Data("X")),
        scale(op.Data("Scale")),
        bias(op.Data("Bias")),
        old_mean(op.Data("Mean")),
        old_variance(op.Data("Variance")),
        y(op.Data("Y")),
        new_mean(op.Data("MeanOut")),
        new_variance(op.Data("VarianceOut")),
        saved_mean(op.Data("SavedMean")),
        saved_inverse(op.Data("SavedVariance")),
        means(op.Workspace()),
        squares(means + groups.table()),
        sizes(squares + groups.table()),
        factors(sizes + groups.table()) {}

  // Each group's mean, its sum of squares around that, and its number of rows.
  void SumGroups() const {
    groups.Each([&](int64_t place, int64_t first, int64_t end) SIMD_LAMBDA {
      float* const mean = means + place;
      float* const square = squares + place;
      const auto size = static_cast<float>(end - first);
      std::fill_n(mean, groups.channels, 0.0F);
      std::fill_n(square, groups.channels, 0.0F);
      std::fill_n(sizes + place, groups.channels, size);
      groups.ForRows(first, end, [=, from = x](int64_t row, auto at) SIMD_LAMBDA {
        at.Store(at.Load(mean) + at.Load(from + row), mean);
      });
      ForVectors(groups.channels,
                 [=](auto at) SIMD_LAMBDA { at.Store(at.Load(mean) / Splat(size), mean); });
      groups.ForRows(first, end, [=, from = x](int64_t row, auto at) SIMD_LAMBDA {
        const Vec centred = at.Load(from + row) - at.Load(mean);
        at.Store(hn::MulAdd(centred, centred, at.Load(square)), square);
      });
    });
  }

  void CombineGroups() const {
    const float share = 1 / static_cast<float>(groups.rows);
    ForLines({1, groups.count, groups.channels}, [&](auto channel) SIMD_LAMBDA {
      Vec mean = channel.Load(old_mean);
      Vec variance = channel.Load(old_variance);
      Vec kept_mean = mean;
      Vec kept_variance = variance;
      if (!running) {
        mean = Splat(share) *
               channel.Sum([&](auto at) SIMD_LAMBDA { return at.Load(means) * at.Load(sizes); });
        variance = Splat(share) * channel.Sum([&](auto at) SIMD_LAMBDA {
          const Vec apart = at.Load(means) - mean;
          return hn::MulAdd(apart * apart, at.Load(sizes), at.Load(squares));
        });
        kept_mean = kept_mean * Splat(momentum) + mean * Splat(1 - momentum);
        kept_variance =
            kept_variance * Splat(momentum) + variance * Splat(variance_factor * (1 - momentum));
      }
      const Vec inverse = Splat(1) / hn::Sqrt(variance + Splat(epsilon));
      channel.Store(kept_mean, new_mean);
      channel.Store(kept_variance, new_variance);
      channel.Store(mean, saved_mean);
      channel.Store(inverse, saved_inverse);
      channel.Store(inverse * channel.Load(scale), factors);
    });
  }

  void operator()(const RangeWork* then) const {
    if (!running) SumGroups();
    CombineGroups();
    groups.Each([&](int64_t /*place*/, int64_t first, int64_t end) SIMD_LAMBDA {
      groups.ForRows(first, end,
                     [from = x, to = y, mean = saved_mean, factor = factors, offset = bias](
                         int64_t row, auto at) SIMD_LAMBDA {
                       const Vec centred = at.Load(from + row) - at.Load(mean);
                       at.Store(hn::MulAdd(centred, at.Load(factor), at.Load(offset)), to + row);
                     });
      if (then != nullptr) (*then)(first * groups.channels, end * groups.channels);
    });
  }

  RowGroups groups;
  bool running;
  float momentum, variance_factor, epsilon;
  const float *x, *scale, *bias, *old_mean, *old_variance;
  float *y, *new_mean, *new_variance, *saved_mean, *saved_inverse;
  float *means, *squares, *sizes, *factors;
};

Launch BindBackward(const Binding& op) {
  const RowGroups groups(op);
  float* const sums = op.Workspace();
  float* const products = sums + groups.table();
  float* const offsets = products + groups.table();
  float* const slopes = offsets + groups.channels;
  float* const factors = slopes + groups.channels;
  // Running statistics do not depend on X.
  const float share = UsesRunningStatistics(op) ? 0 : 1 / static_cast<float>(groups.rows);
  return [=, x = op.Data("X"), scale = op.Data("Scale"), mean = op.Data("SavedMean"),
          inverses = op.Data("SavedVariance"), dy = op.Data("Y@GRAD"), dx = op.Data("X@GRAD"),
          dscale = op.Data("Scale@GRAD"), dbias = op.Data("Bias@GRAD")] {
    groups.Each([&](int64_t place, int64_t first, int64_t end) SIMD_LAMBDA {
      float* const sum = sums + place;
      float* const product = products + place;
      std::fill_n(sum, groups.channels, 0.0F);
      std::fill_n(product, groups.channels, 0.0F);
      groups.ForRows(first, end, [=](int64_t row, auto at) SIMD_LAMBDA {
        const Vec upstream = at.Load(dy + row);
        at.Store(at.Load(sum) + upstream, sum);
        at.Store(hn::MulAdd(upstream, at.Load(x + row) - at.Load(mean), at.Load(product)), product);
      });
    });
    ForLines({1, groups.count, groups.channels}, [&](auto channel) SIMD_LAMBDA {
      const Vec inverse = channel.Load(inverses);
      const Vec bias_sum = channel.Sum([&](auto at) SIMD_LAMBDA { return at.Load(sums); });
      const Vec scale_sum =
          inverse * channel.Sum([&](auto at) SIMD_LAMBDA { return at.Load(products); });
      if (dbias != nullptr) channel.Store(bias_sum, dbias);
      if (dscale != nullptr) channel.Store(scale_sum, dscale);
      channel.Store(bias_sum * Splat(share), offsets);
      channel.Store(scale_sum * Splat(share) * inverse, slopes);
      channel.Store(inverse * channel.Load(scale), factors);
    });
    if (dx == nullptr) return;
    groups.Each([&](int64_t /*place*/, int64_t first, int64_t end) SIMD_LAMBDA {
      groups.ForRows(first, end, [=](int64_t row, auto at) SIMD_LAMBDA {
        const Vec along = (at.Load(x + row) - at.Load(mean)) * at.Load(slopes);
        at.Store((at.Load(dy + row) - at.Load(offsets) - along) * at.Load(factors), dx + row);
      });
    });
  };
}

void AddKernels(KernelRegistry& kernels) {
  const auto supports = [](const OpView& op) {
    return AllFloat32(op) && AroundAxis::Of(op.Dims("X"), ChannelAxis(op)).inner == 1;
  };
  const auto workspace = [](const OpView& op) { return RowGroups(op).WorkspaceBytes(); };
  const auto bind = [](const Binding& op) -> Launch {
    return Producer{op.Data("Y"), op.Size("Y"), Forward(op)};
  };
  kernels.Add("batch_norm", {bind, supports, workspace});
  kernels.Add("batch_norm_grad", {BindBackward, supports, workspace});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddBatchNormNhwcCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
