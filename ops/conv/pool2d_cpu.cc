#include <cmath>

#include "ops/conv/family.h"
#include "ops/conv/pool2d.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// The inputs of one output, as offsets into X.
struct Window {
  int64_t first;
  int64_t rows;
  int64_t columns;
  int64_t row_step;
  int64_t column_step;
  float divisor;

  // Stops early when `visit` returns true.
  template <typename Visit>
  void Each(const Visit& visit) const {
    for (int64_t i = 0; i < rows; ++i) {
      for (int64_t j = 0; j < columns; ++j) {
        if (visit(first + i * row_step + j * column_step)) return;
      }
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

  // Calls visit(window, offset into Out). One thread takes a whole channel of an image.
  template <typename Visit>
  void Each(const Visit& visit) const {
    const Images& in = shape_.input;
    const int64_t step = in.channels_last ? in.channels : 1;
    const auto start = [&](const Images& images, int64_t plane) {
      const int64_t area = images.size[0] * images.size[1];
      return plane / step * area * step + plane % step;
    };
    const int64_t grain = GrainFor(in.size[0] * in.size[1]);
    ParallelFor(in.batch * in.channels, grain, [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const int64_t origin = start(in, plane);
        int64_t out = start(shape_.output, plane);
        for (const PoolShape::Span& row : spans_[0]) {
          for (const PoolShape::Span& column : spans_[1]) {
            visit(Window{origin + (row.begin * in.size[1] + column.begin) * step,
                         row.end - row.begin, column.end - column.begin, in.size[1] * step, step,
                         static_cast<float>(row.divisor * column.divisor)},
                  std::exchange(out, out + step));
          }
        }
      }
    });
  }

 private:
  PoolShape shape_;
  std::array<std::vector<PoolShape::Span>, 2> spans_;
};

Launch BindPool(const Binding& op) {
  return [windows = Windows(op), x = op.Data("X"), out = op.Data("Out")] {
    windows.Each([&](const Window& window, int64_t at) {
      float max = x[window.first];
      double total = 0;
      window.Each([&](int64_t i) {
        max = std::isnan(x[i]) ? x[i] : std::max(max, x[i]);
        total += x[i];
        return false;
      });
      out[at] = windows.takes_max() ? max : static_cast<float>(total / window.divisor);
    });
  };
}

// As in Paddle, the first of the elements that tie for the maximum gets the gradient.
Launch BindPoolGrad(const Binding& op) {
  return [windows = Windows(op), x = op.Data("X"), out = op.Data("Out"),
          upstream = op.Data("Out@GRAD"), dx = op.Data("X@GRAD"), bytes = op.Type("X").bytes()] {
    ParallelZero(dx, bytes);
    windows.Each([&](const Window& window, int64_t at) {
      const bool takes_max = windows.takes_max();
      const float share = takes_max ? upstream[at] : upstream[at] / window.divisor;
      window.Each([&](int64_t i) {
        if (takes_max && x[i] != out[at]) return false;
        dx[i] += share;
        return takes_max;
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
