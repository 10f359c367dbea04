#include "ops/norm/batch_norm.h"
#include "ops/norm/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/norm/batch_norm_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/common/lines_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Calls body(line) with the elements of each channel. `shape.length` is the number of channels.
template <typename Body>
void ForChannels(const AroundAxis& shape, const Body& body) {
  ParallelFor(
      shape.length, GrainFor(shape.outer * shape.inner), [&](int64_t begin, int64_t end) HWY_ATTR {
        for (int64_t channel = begin; channel < end; ++channel) {
          body(ContiguousLine{channel, shape.inner, shape.outer, shape.length * shape.inner});
        }
      });
}

// What the forward and gradient kernels share.
struct Tensors {
  explicit Tensors(const Binding& op)
      : shape(AroundAxis::Of(op.Dims("X"), ChannelAxis(op))),
        share(1 / static_cast<float>(shape.outer * shape.inner)),
        running(UsesRunningStatistics(op)),
        x(op.Data("X")),
        scale(op.Data("Scale")),
        saved_mean(op.Data("SavedMean")),
        saved_inverse(op.Data("SavedVariance")) {}

  AroundAxis shape;
  // The weight of one element in a channel's mean.
  float share;
  bool running;
  const float* x;
  const float* scale;
  float* saved_mean;
  float* saved_inverse;
};

Launch BindBatchNorm(const Binding& op) {
  const auto run = [t = Tensors(op), momentum = op.Float("momentum"), epsilon = op.Float("epsilon"),
                    variance_factor = RunningVarianceFactor(op), bias = op.Data("Bias"),
                    old_mean = op.Data("Mean"), old_variance = op.Data("Variance"),
                    new_mean = op.Data("MeanOut"), new_variance = op.Data("VarianceOut"),
                    y = op.Data("Y")](const RangeWork* then) {
    ForChannels(t.shape, [&](auto channel) SIMD_LAMBDA {
      const float* const x = t.x;
      Vec mean = channel.Load(old_mean);
      Vec variance = channel.Load(old_variance);
      if (t.running) {
        channel.Store(mean, new_mean);
        channel.Store(variance, new_variance);
      } else {
        const auto update = [&](Vec& statistic, Vec sum, float factor, float* running) SIMD_LAMBDA {
          const Vec old = statistic;
          statistic = sum * Splat(t.share);
          channel.Store(old * Splat(momentum) + statistic * Splat(factor * (1 - momentum)),
                        running);
        };
        update(mean, channel.Sum([&](auto at) SIMD_LAMBDA { return at.Load(x); }), 1, new_mean);
        update(variance, channel.Sum([&](auto at) SIMD_LAMBDA {
          const Vec centred = at.Load(x) - mean;
          return centred * centred;
        }),
               variance_factor, new_variance);
      }
      const Vec inverse = Splat(1) / hn::Sqrt(variance + Splat(epsilon));
      channel.Store(mean, t.saved_mean);
      channel.Store(inverse, t.saved_inverse);
      const Vec factor = inverse * channel.Load(t.scale);
      const Vec offset = channel.Load(bias);
      channel.Each([&, out = y](auto at) SIMD_LAMBDA {
        at.Store(hn::MulAdd(at.Load(x) - mean, factor, offset), out);
      });
      if (then != nullptr) channel.HandOn(*then);
    });
  };
  return Producer{op.Data("Y"), op.Size("Y"), run};
}

Launch BindBatchNormGrad(const Binding& op) {
  return [t = Tensors(op), dy = op.Data("Y@GRAD"), dx = op.Data("X@GRAD"),
          dscale = op.Data("Scale@GRAD"), dbias = op.Data("Bias@GRAD")] {
    ForChannels(t.shape, [&](auto channel) SIMD_LAMBDA {
      const Vec mean = channel.Load(t.saved_mean);
      const Vec inverse = channel.Load(t.saved_inverse);
      const auto normal = [&, x = t.x](auto at)
                              SIMD_LAMBDA { return (at.Load(x) - mean) * inverse; };
      const auto upstream = [from = dy](auto at) SIMD_LAMBDA { return at.Load(from); };
      const Vec bias_sum = channel.Sum(upstream);
      const Vec scale_sum =
          channel.Sum([&](auto at) SIMD_LAMBDA { return upstream(at) * normal(at); });
      if (dbias != nullptr) channel.Store(bias_sum, dbias);
      if (dscale != nullptr) channel.Store(scale_sum, dscale);
      if (dx == nullptr) return;
      // Running statistics do not depend on X.
      const Vec share = Splat(t.running ? 0 : t.share);
      const Vec offset = bias_sum * share;
      const Vec along = scale_sum * share;
      const Vec factor = inverse * channel.Load(t.scale);
      channel.Each([&, out = dx](auto at) SIMD_LAMBDA {
        at.Store((upstream(at) - offset - normal(at) * along) * factor, out);
      });
    });
  };
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("batch_norm", {BindBatchNorm, AllFloat32});
  kernels.Add("batch_norm_grad", {BindBatchNormGrad, AllFloat32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddBatchNormCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
