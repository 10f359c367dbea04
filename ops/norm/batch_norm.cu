#include "ops/norm/batch_norm.h"

#include "ops/common/cuda/reduction.cuh"
#include "ops/norm/family.h"
#include "ops/norm/moments.cuh"

namespace shakedown::cuda {
namespace {

// X as [outer, channels, inner].
struct Channels : AroundAxis {
  explicit Channels(const OpView& op) : AroundAxis(Of(op.Dims("X"), ChannelAxis(op))) {}

  // The reduction steps that sum over every dimension except the channels.
  std::vector<AroundAxis> Steps() const {
    if (inner == 1) return {{1, outer, length}};
    return {{outer * length, inner, 1}, {1, outer, length}};
  }
  constexpr int64_t size() const { return outer * length * inner; }
  constexpr bool AllowPacksOf(int count) const {
    return (inner == 1 ? length : inner) % count == 0;
  }

  // A per-channel tensor's numbers for a pack, which has one channel or else neighbouring ones.
  template <int N>
  __device__ auto Load(const float* per_channel, At<N> at) const {
    const At<N> channel{static_cast<int64_t>(static_cast<uint64_t>(at.index) / inner % length)};
    if (inner == 1 && length > 1) return channel.Load(per_channel);
    const float number = per_channel[channel.index];
    return at.Make([&](int) { return number; });
  }
};

// Turns a channel's moments into the op's four statistics.
struct Statistics : MomentsReducer {
  explicit Statistics(const Binding& op)
      : momentum(op.Float("momentum")),
        variance_factor(RunningVarianceFactor(op)),
        epsilon(op.Float("epsilon")),
        old_mean(op.Data("Mean")),
        old_variance(op.Data("Variance")),
        new_mean(op.Data("MeanOut")),
        new_variance(op.Data("VarianceOut")),
        saved_mean(op.Data("SavedMean")),
        saved_inverse(op.Data("SavedVariance")) {}

  float momentum;
  float variance_factor;
  float epsilon;
  const float* old_mean;
  const float* old_variance;
  float* new_mean;
  float* new_variance;
  float* saved_mean;
  float* saved_inverse;

  __device__ void Finish(int64_t channel, State moments) const {
    const float variance = moments.squares / moments.count;
    new_mean[channel] = old_mean[channel] * momentum + moments.mean * (1 - momentum);
    new_variance[channel] =
        old_variance[channel] * momentum + variance * variance_factor * (1 - momentum);
    saved_mean[channel] = moments.mean;
    saved_inverse[channel] = rsqrtf(variance + epsilon);
  }
};

struct KeepRunningStatistics : Statistics {
  int64_t channels;

  __device__ void operator()() const {
    ForEach(channels, [&](int64_t channel) {
      saved_mean[channel] = new_mean[channel] = old_mean[channel];
      new_variance[channel] = old_variance[channel];
      saved_inverse[channel] = rsqrtf(new_variance[channel] + epsilon);
    });
  }
};

template <typename T>
struct SingleMoments {
  static constexpr int kCount = kPack<T>;
  const T* x;

  template <int N>
  __device__ auto operator()(At<N> at) const {
    const auto values = at.Load(x);
    return at.Make([&](int i) { return MomentsReducer::State{1, values[i], 0}; });
  }
};

// What every kernel after the statistics needs.
template <typename T>
struct Normalised {
  static constexpr int kCount = kPack<T>;

  explicit Normalised(const Binding& op)
      : channels(op),
        x(op.Data<T>("X")),
        scale(op.Data("Scale")),
        mean(op.Data("SavedMean")),
        inverse(op.Data("SavedVariance")) {}

  Channels channels;
  const T* x;
  const float* scale;
  const float* mean;
  const float* inverse;

  constexpr bool packed() const { return channels.AllowPacksOf(kCount); }

  template <int N>
  __device__ auto Load(At<N> at) const {
    const auto values = at.Load(x);
    const auto means = channels.Load(mean, at);
    const auto inverses = channels.Load(inverse, at);
    return at.Make([&](int i) { return (values[i] - means[i]) * inverses[i]; });
  }
};

template <typename T>
struct BatchNorm {
  Normalised<T> in;
  const float* bias;
  T* y;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(in.channels.size(), in.packed(), [&](auto at) {
      const auto normal = in.Load(at);
      const auto factors = in.channels.Load(in.scale, at);
      const auto offsets = in.channels.Load(bias, at);
      at.Store(y, [&](int i) { return normal[i] * factors[i] + offsets[i]; });
    });
  }
};

template <typename T>
struct BatchNormTerms : Normalised<T> {
  const T* dy;

  template <int N>
  __device__ auto operator()(At<N> at) const {
    const auto normal = this->Load(at);
    const auto gradient = at.Load(dy);
    return at.Make([&](int i) {
      return TwoSumsReducer::State{gradient[i] * normal[i], gradient[i]};
    });
  }
};

template <typename T>
struct BatchNormGradient {
  Normalised<T> in;
  AffineGradients sums;
  // The weight of one element in a channel's mean; 0 for running statistics, which do not depend on
  // X.
  float share;
  const T* dy;
  T* dx;

  __device__ void operator()() const {
    ForPacks<kPack<T>>(in.channels.size(), in.packed(), [&](auto at) {
      const auto normal = in.Load(at);
      const auto gradient = at.Load(dy);
      const auto along = in.channels.Load(sums.dscale, at);
      const auto offsets = in.channels.Load(sums.dbias, at);
      const auto factors = in.channels.Load(in.scale, at);
      const auto inverses = in.channels.Load(in.inverse, at);
      at.Store(dx, [&](int i) {
        return (gradient[i] - (offsets[i] + normal[i] * along[i]) * share) * factors[i] *
               inverses[i];
      });
    });
  }
};

Launch BindBatchNorm(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const BatchNorm<T> body{Normalised<T>(op), op.Data("Bias"), op.Data<T>("Y")};
    const Channels& channels = body.in.channels;
    return InSequence(
        {UsesRunningStatistics(op)
             ? BindThreads(Gpu::Of(op), KeepRunningStatistics{Statistics(op), channels.length},
                           channels.length)
             : BindReduction(Gpu::Of(op), channels.Steps(), SingleMoments<T>{body.in.x},
                             Statistics(op), op.Workspace()),
         BindPacks<kPack<T>>(op, body, channels.size(), body.in.packed())});
  });
}

// The workspace starts with room for the two sums, which X's gradient needs even if nobody else
// does.
int64_t FloatsForASum(const OpView& op) { return RoundUp(Channels(op).length, 64); }

Launch BindBatchNormGrad(const Binding& op) {
  const auto sum = [&](const char* slot, int place) {
    return op.Has(slot) ? op.Data(slot) : op.Workspace() + place * FloatsForASum(op);
  };
  const AffineGradients sums{{}, sum("Scale@GRAD", 0), sum("Bias@GRAD", 1)};
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const Normalised<T> in(op);
    const T* const dy = op.Data<T>("Y@GRAD");
    Launch reduce = BindReduction(Gpu::Of(op), in.channels.Steps(), BatchNormTerms<T>{in, dy}, sums,
                                  op.Workspace() + 2 * FloatsForASum(op));
    if (!op.Has("X@GRAD")) return reduce;
    const float share = 1 / static_cast<float>(in.channels.outer * in.channels.inner);
    const BatchNormGradient<T> body{in, sums, UsesRunningStatistics(op) ? 0 : share, dy,
                                    op.Data<T>("X@GRAD")};
    return InSequence({reduce, BindPacks<kPack<T>>(op, body, in.channels.size(), in.packed())});
  });
}

}  // namespace

void AddBatchNorm(KernelRegistry& kernels) {
  kernels.Add("batch_norm", {BindBatchNorm, NoFloat64, [](const OpView& op) {
                               return ReductionWorkspace<MomentsReducer>(Channels(op).Steps());
                             }});
  kernels.Add("batch_norm_grad", {BindBatchNormGrad, NoFloat64, [](const OpView& op) {
                                    return 2 * FloatsForASum(op) * int64_t{sizeof(float)} +
                                           ReductionWorkspace<TwoSumsReducer>(Channels(op).Steps());
                                  }});
}

}  // namespace shakedown::cuda
