// A 3x3 convolution of channels-last images by Winograd's F(2x2, 3x3), as in Lavin and Gray, "Fast
// Algorithms for Convolutional Neural Networks". A tile of 2x2 outputs takes 16 multiplications for
// each pair of channels, in place of 36, and those are 16 GEMMs. The transforms only add and halve,
// so the error is that of a direct convolution.
#include "ops/conv/conv2d.h"
#include "ops/conv/family.h"
#include "ops/matmul/gemm_cpu.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/conv/conv2d_winograd_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

// NOLINTBEGIN(*-avoid-c-arrays): std::array drops the vector alignment
HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

constexpr int kPlanes = 16;
// The transformed tiles of one chunk stay in the last-level cache.
constexpr int64_t kChunkFloats = 1 << 20;

// The transforms along one dimension. Each reads and writes elements that are `step` apart.
struct InputTransform {
  static constexpr int kFrom = 4, kTo = 4;
  template <typename T>
  static HWY_INLINE void Apply(const T* d, T* v, int64_t step) {
    v[0] = d[0] - d[2 * step];
    v[step] = d[step] + d[2 * step];
    v[2 * step] = d[2 * step] - d[step];
    v[3 * step] = d[step] - d[3 * step];
  }
};
struct OutputTransform {
  static constexpr int kFrom = 4, kTo = 2;
  template <typename T>
  static HWY_INLINE void Apply(const T* m, T* y, int64_t step) {
    y[0] = m[0] + m[step] + m[2 * step];
    y[step] = m[step] - m[2 * step] - m[3 * step];
  }
};
struct OutputGradientTransform {
  static constexpr int kFrom = 2, kTo = 4;
  static HWY_INLINE void Apply(const Vec* y, Vec* m, int64_t step) {
    m[0] = y[0];
    m[step] = y[0] + y[step];
    m[2 * step] = y[0] - y[step];
    m[3 * step] = hn::Neg(y[step]);
  }
};
struct FilterTransform {
  static constexpr int kFrom = 3, kTo = 4;
  static HWY_INLINE void Apply(const float* g, float* u, int64_t step) {
    u[0] = g[0];
    u[step] = (g[0] + g[2 * step] + g[step]) / 2;
    u[2 * step] = (g[0] + g[2 * step] - g[step]) / 2;
    u[3 * step] = g[2 * step];
  }
};
struct FilterGradientTransform {
  static constexpr int kFrom = 4, kTo = 3;
  static HWY_INLINE void Apply(const float* u, float* g, int64_t step) {
    g[0] = u[0] + (u[step] + u[2 * step]) / 2;
    g[step] = (u[step] - u[2 * step]) / 2;
    g[2 * step] = u[3 * step] + (u[step] + u[2 * step]) / 2;
  }
};

// Transforms the square of load(row, column) along both dimensions, into store(row, column, value).
template <typename Transform, typename T, typename Load, typename Store>
HWY_INLINE void TransformSquare(const Load& load, const Store& store) {
  T from[kPlanes];
  T half[kPlanes];
  T to[kPlanes];
#pragma GCC unroll 16
  for (int i = 0; i < Transform::kFrom * Transform::kFrom; ++i) {
    const int row = i / Transform::kFrom;
    const int column = i % Transform::kFrom;
    from[row * 4 + column] = load(row, column);
  }
#pragma GCC unroll 4
  for (int64_t row = 0; row < Transform::kFrom; ++row)
    Transform::Apply(from + row * 4, half + row * 4, 1);
#pragma GCC unroll 4
  for (int column = 0; column < Transform::kTo; ++column)
    Transform::Apply(half + column, to + column, 4);
#pragma GCC unroll 16
  for (int i = 0; i < Transform::kTo * Transform::kTo; ++i) {
    const int row = i / Transform::kTo;
    const int column = i % Transform::kTo;
    store(row, column, to[row * 4 + column]);
  }
}

// 16 matrices. The extra cache line keeps them out of each other's cache sets.
struct Planes {
  float* data;
  int64_t rows;
  int64_t columns;

  int64_t stride() const { return RoundUp(rows * columns, 16) + 16; }
  float* Plane(int64_t plane) const { return data + plane * stride(); }
  float* end() const { return Plane(kPlanes); }
};

// One pass. The input's gradient is a convolution of the output's, with the filter turned around.
class Winograd {
 public:
  Winograd(const ConvShape& shape, ConvPass pass)
      : pass_(pass),
        flips_(pass == ConvPass::kInputGradient),
        from_(flips_ ? shape.output : shape.input),
        to_(flips_ ? shape.input : shape.output),
        down_(CeilDiv(to_.size[0], 2)),
        across_(CeilDiv(to_.size[1], 2)),
        tiles_(to_.batch * down_ * across_) {
    for (int dim = 0; dim < 2; ++dim)
      pad_[dim] = flips_ ? 2 - shape.slides[dim].pad_before : shape.slides[dim].pad_before;
    const int64_t most =
        std::max<int64_t>(kChunkFloats / kPlanes / (from_.channels + to_.channels), 256);
    const int64_t chunk = CeilDiv(tiles_, CeilDiv(tiles_, most));
    filter_ = {nullptr, shape.output.channels, shape.input.channels};
    sources_ = {nullptr, chunk, from_.channels};
    results_ = {nullptr, chunk, to_.channels};
  }

  // With fewer tiles than channels, transforming the filter costs what the GEMMs save.
  bool Pays() const {
    return std::min(from_.channels, to_.channels) >= 32 &&
           tiles_ >= std::max(from_.channels, to_.channels);
  }

  int64_t WorkspaceFloats() const {
    return kPlanes * (filter_.stride() + sources_.stride() + results_.stride()) +
           ThreadCount() * ScratchFloats();
  }

  Launch Bind(const Binding& op) && {
    filter_.data = op.Workspace();
    sources_.data = filter_.end();
    results_.data = sources_.end();
    const auto [input, filter, output] = SlotsOf(op, pass_);
    return [own = *this, from = op.Data(flips_ ? output : input), weights = op.Data(filter),
            to = op.Data(flips_ ? input : output)] { own.Run(from, weights, to); };
  }

 private:
  int64_t ScratchFloats() const {
    const int64_t largest = std::max({sources_.rows, from_.channels, to_.channels});
    return GemmScratchFloats(largest, largest, largest);
  }

  void Run(float* from, float* weights, float* to) const {
    const bool of_filter = pass_ == ConvPass::kFilterGradient;
    if (!of_filter) TransformFilter(weights);
    for (int64_t first = 0; first < tiles_; first += sources_.rows) {
      const int64_t count = std::min(sources_.rows, tiles_ - first);
      TransformTiles<InputTransform>(from_, from, pad_, sources_, first, count);
      if (of_filter) TransformTiles<OutputGradientTransform>(to_, to, {}, results_, first, count);
      ParallelFor(kPlanes, 1, [&](int64_t begin, int64_t end) {
        for (int64_t plane = begin; plane < end; ++plane) {
          SerialGemm(GemmOf(plane, count, first > 0),
                     results_.end() + ThreadIndex() * ScratchFloats());
        }
      });
      if (!of_filter) TransformTiles<OutputTransform>(to_, to, {}, results_, first, count);
    }
    if (of_filter) RestoreFilter(weights);
  }

  Gemm GemmOf(int64_t plane, int64_t tiles, bool has_sum) const {
    const Matrix sources{sources_.Plane(plane), from_.channels};
    if (pass_ == ConvPass::kFilterGradient) {
      return {to_.channels,   from_.channels,
              tiles,          {results_.Plane(plane), to_.channels, true},
              sources,        filter_.Plane(plane),
              from_.channels, 1,
              has_sum};
    }
    return {tiles,
            to_.channels,
            from_.channels,
            sources,
            {filter_.Plane(plane), filter_.columns, !flips_},
            results_.Plane(plane),
            to_.channels};
  }

  void TransformFilter(const float* weights) const {
    const auto transform = [&](int64_t begin, int64_t end) HWY_ATTR {
      const int64_t stride = filter_.stride();
      const int64_t step = flips_ ? -1 : 1;
      for (int64_t i = begin; i < end; ++i) {
        const float* const g = weights + 9 * i + (flips_ ? 8 : 0);
        float* const u = filter_.data + i;
        TransformSquare<FilterTransform, float>(
            [=](int64_t row, int64_t column) { return g[(row * 3 + column) * step]; },
            [=](int64_t row, int64_t column, float v) { u[(row * 4 + column) * stride] = v; });
      }
    };
    ParallelFor(filter_.rows * filter_.columns, GrainFor(kPlanes), transform);
  }

  void RestoreFilter(float* weights) const {
    const auto transform = [&, all = weights](int64_t begin, int64_t end) HWY_ATTR {
      const int64_t stride = filter_.stride();
      for (int64_t i = begin; i < end; ++i) {
        float* const g = all + 9 * i;
        const float* const u = filter_.data + i;
        TransformSquare<FilterGradientTransform, float>(
            [=](int64_t row, int64_t column) { return u[(row * 4 + column) * stride]; },
            [=](int64_t row, int64_t column, float v) { g[row * 3 + column] = v; });
      }
    };
    ParallelFor(filter_.rows * filter_.columns, GrainFor(kPlanes), transform);
  }

  // Between the tiles [first, first + count) of some images and the rows of their planes.
  template <typename Transform>
  void TransformTiles(const Images& images, float* tensor, std::array<int64_t, 2> pad,
                      const Planes& planes, int64_t first, int64_t count) const {
    ParallelFor(
        count, GrainFor(kPlanes * images.channels), [&](int64_t begin, int64_t end) HWY_ATTR {
          const int64_t stride = planes.stride();
          for (int64_t i = begin; i < end; ++i) {
            const int64_t tile = first + i;
            // Null outside the image.
            float* pixels[kPlanes];
            for (int place = 0; place < kPlanes; ++place) {
              const int64_t y = tile / across_ % down_ * 2 + place / 4 - pad[0];
              const int64_t x = tile % across_ * 2 + place % 4 - pad[1];
              const bool inside = y >= 0 && y < images.size[0] && x >= 0 && x < images.size[1];
              pixels[place] =
                  inside ? tensor + images.Offset(tile / across_ / down_, 0, y, x) : nullptr;
            }
            float* const row_in_planes = planes.data + i * planes.columns;
            ForVectors(images.channels, [&](auto at) SIMD_LAMBDA {
              constexpr bool kWritesImage = std::is_same_v<Transform, OutputTransform>;
              const auto place = [&](bool in_image, int64_t row, int64_t column) SIMD_LAMBDA {
                return in_image ? pixels[row * 4 + column]
                                : row_in_planes + (row * 4 + column) * stride;
              };
              TransformSquare<Transform, Vec>(
                  [&](int row, int column) SIMD_LAMBDA {
                    const float* const source = place(!kWritesImage, row, column);
                    return source == nullptr ? Splat(0) : at.Load(source);
                  },
                  [&](int row, int column, Vec value) SIMD_LAMBDA {
                    if (float* const target = place(kWritesImage, row, column))
                      at.Store(value, target);
                  });
            });
          }
        });
  }

  ConvPass pass_;
  bool flips_;
  Images from_;
  Images to_;
  std::array<int64_t, 2> pad_{};
  int64_t down_;
  int64_t across_;
  int64_t tiles_;
  // [outputs, inputs] of the filter, and [tiles of a chunk, channels] of each image.
  Planes filter_{};
  Planes sources_{};
  Planes results_{};
};

bool TakesWinograd(const OpView& op) {
  const ConvShape shape = ConvShape::Of(op);
  const auto is_plain = [](const Slide& slide) {
    return slide.window == 3 && slide.stride == 1 && slide.dilation == 1;
  };
  return AllFloat32(op) && shape.input.channels_last && shape.groups == 1 &&
         std::ranges::all_of(shape.slides, is_plain) && Winograd(shape, ConvPass::kForward).Pays();
}

void AddKernels(KernelRegistry& kernels) {
  const auto bind = [](const Binding& op) {
    std::vector<Launch> launches;
    for (const ConvPass pass : PassesOf(op))
      launches.push_back(Winograd(ConvShape::Of(op), pass).Bind(op));
    return InSequence(std::move(launches));
  };
  const auto workspace = [](const OpView& op) {
    int64_t floats = 0;
    for (const ConvPass pass : PassesOf(op))
      floats = std::max(floats, Winograd(ConvShape::Of(op), pass).WorkspaceFloats());
    return floats * int64_t{sizeof(float)};
  };
  for (const char* name : {"conv2d", "conv2d_grad"})
    kernels.Add(name, {bind, TakesWinograd, workspace});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
// NOLINTEND(*-avoid-c-arrays)

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddConv2dWinogradCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
