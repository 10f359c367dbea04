#include <bit>
#include <cmath>

#include "ops/conv/family.h"
#include "ops/conv/pool2d.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// With the channels last, this many neighbouring channels are pooled together.
constexpr int64_t kPooledTogether = 32;

// The inputs of one output, as offsets into X.
struct Window {
  int64_t first;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;
  float divisor;

  template <typename Visit>
  void Each(const Visit& visit) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) visit(first + i * row_step + j * column_step);
    }
  }
};

class Windows {
 public:
  explicit Windows(const OpView& op) : shape_(PoolShape::Of(op)) {
    for (int dim = 0; dim < 2; ++dim) {
      for (int64_t i = 0; i < shape_.output.size[dim]; ++i) {
        spans_[dim].push_back(shape_.SpanAt(dim, i));
      }
    }
  }

  bool takes_max() const { return shape_.takes_max; }

  // Calls visit(window, offset into Out, channels), where the last is a compile-time number of
  // neighbouring channels that have the same window. One thread takes them for a whole image.
  template <typename Visit>
  void Each(const Visit& visit) const {
    const Images& in = shape_.input;
    const int64_t together = in.channels_last ? kPooledTogether : 1;
    const int64_t strips = CeilDiv(in.channels, together);
    const int64_t grain = GrainFor(in.size[0] * in.size[1] * together);
    ParallelFor(in.batch * strips, grain, [&](int64_t begin, int64_t end) {
      for (int64_t strip = begin; strip < end; ++strip) {
        const int64_t first = strip % strips * together;
        const int64_t last = std::min(first + together, in.channels);
        if (last - first == kPooledTogether) {
          EachOf<kPooledTogether>(strip / strips, first, visit);
          continue;
        }
        for (int64_t channel = first; channel < last; ++channel)
          EachOf<1>(strip / strips, channel, visit);
      }
    });
  }

 private:
  template <int Channels, typename Visit>
  void EachOf(int64_t image, int64_t channel, const Visit& visit) const {
    const Images& in = shape_.input;
    const int64_t step = in.channels_last ? in.channels : 1;
    int64_t out = shape_.output.Offset(image, channel, 0, 0);
    for (const PoolShape::Span& row : spans_[0]) {
      for (const PoolShape::Span& column : spans_[1]) {
        visit(Window{in.Offset(image, channel, row.begin, column.begin), row.end - row.begin,
                     column.end - column.begin, in.size[1] * step, step,
                     static_cast<float>(row.divisor * column.divisor)},
              std::exchange(out, out + step), std::integral_constant<int, Channels>());
      }
    }
  }

  PoolShape shape_;
  std::array<std::vector<PoolShape::Span>, 2> spans_;
};

Launch BindPool(const Binding& op) {
  return [windows = Windows(op), x = op.Data("X"), out = op.Data("Out")] {
    windows.Each([&]<typename Count>(const Window& window, int64_t at, Count /*channels*/) {
      constexpr int kCount = Count::value;
      if (windows.takes_max()) {
        std::array<float, kCount> max{};
        std::copy_n(x + window.first, kCount, max.begin());
        window.Each([&](int64_t i) {
#pragma omp simd
          for (int c = 0; c < kCount; ++c) {
            const float next = x[i + c];
            const float larger = next > max[c] ? next : max[c];
            max[c] = std::isnan(next) ? next : larger;
          }
        });
        std::ranges::copy(max, out + at);
        return;
      }
      std::array<double, kCount> total{};
      window.Each([&](int64_t i) {
#pragma omp simd
        for (int c = 0; c < kCount; ++c) total[c] += x[i + c];
      });
      for (int c = 0; c < kCount; ++c) out[at + c] = static_cast<float>(total[c] / window.divisor);
    });
  };
}

// As in Paddle, the first of the elements that tie for the maximum gets the gradient.
Launch BindPoolGrad(const Binding& op) {
  return [windows = Windows(op), x = op.Data("X"), out = op.Data("Out"),
          upstream = op.Data("Out@GRAD"), dx = op.Data("X@GRAD"), bytes = op.Type("X").bytes()] {
    ParallelZero(dx, bytes);
    windows.Each([&]<typename Count>(const Window& window, int64_t at, Count /*channels*/) {
      constexpr int kCount = Count::value;
      const bool takes_max = windows.takes_max();
      std::array<float, kCount> share{};
      for (int c = 0; c < kCount; ++c)
        share[c] = upstream[at + c] / (takes_max ? 1 : window.divisor);
      window.Each([&](int64_t i) {
        if (!takes_max) {
#pragma omp simd
          for (int c = 0; c < kCount; ++c) dx[i + c] += share[c];
          return;
        }
#pragma omp simd
        for (int c = 0; c < kCount; ++c) {
          // The compiler vectorises a mask, but not a choice between floats.
          const auto left = std::bit_cast<uint32_t>(share[c]);
          const uint32_t is_max = -static_cast<uint32_t>(x[i + c] == out[at + c]);
          dx[i + c] += std::bit_cast<float>(left & is_max);
          share[c] = std::bit_cast<float>(left & ~is_max);
        }
      });
    });
  };
}

}  // namespace

void AddPool2dCpu(KernelRegistry& kernels) {
  kernels.Add("pool2d", {BindPool, AllFloat32});
  kernels.Add("pool2d_grad", {BindPoolGrad, AllFloat32});
}

}  // namespace shakedown
