#include "ops/conv/pool2d.h"

#include "ops/conv/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// The inputs of one output.
struct Window {
  __device__ Window(const PoolShape& shape, const Images::Position& output)
      : input(shape.input),
        image(output[0]),
        channel(output[1]),
        rows(shape.SpanAt(0, output[2])),
        columns(shape.SpanAt(1, output[3])) {}

  __device__ float divisor() const { return static_cast<float>(rows.divisor * columns.divisor); }
  __device__ bool Holds(int64_t row, int64_t column) const {
    return row >= rows.begin && row < rows.end && column >= columns.begin && column < columns.end;
  }

  // The first offset into X that `accepts` returns true for, or -1.
  template <typename Accepts>
  __device__ int64_t Find(const Accepts& accepts) const {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      for (int64_t column = columns.begin; column < columns.end; ++column) {
        const int64_t offset = input.Offset(image, channel, row, column);
        if (accepts(offset)) return offset;
      }
    }
    return -1;
  }

  const Images& input;
  int64_t image;
  int64_t channel;
  PoolShape::Span rows;
  PoolShape::Span columns;
};

// A thread for each output.
template <typename T>
struct Pool {
  PoolShape shape;
  const T* x;
  T* out;

  __device__ void operator()() const {
    ForEach(shape.output.elements(), [&](int64_t index) {
      const Window window(shape, shape.output.PositionOf(index));
      float highest = -INFINITY;
      float total = 0;
      window.Find([&](int64_t offset) {
        const auto number = static_cast<float>(x[offset]);
        if (number > highest || isnan(number)) highest = number;
        total += number;
        return false;
      });
      out[index] = static_cast<T>(shape.takes_max ? highest : total / window.divisor());
    });
  }
};

// A thread for each input gathers from the windows that hold it, so nothing is atomic. As in
// Paddle, the first of the elements that tie for the maximum gets the gradient.
template <typename T>
struct PoolGrad {
  PoolShape shape;
  const T* x;
  const T* out;
  const T* upstream;
  T* dx;

  // The outputs along a dimension whose windows may hold a position.
  __device__ PoolShape::Span Around(int dim, int64_t position) const {
    const int64_t stops = shape.output.size[dim];
    if (shape.adaptive) {
      const int64_t size = shape.input.size[dim];
      return {position * stops / size, CeilDiv((position + 1) * stops, size)};
    }
    const Slide& slide = shape.slides[dim];
    const int64_t padded = position + slide.pad_before;
    return {padded < slide.window ? 0 : (padded - slide.window) / slide.stride + 1,
            std::min(padded / slide.stride + 1, stops)};
  }

  __device__ float Share(int64_t index, const Images::Position& at, int64_t row,
                         int64_t column) const {
    const Window window(shape, {at[0], at[1], row, column});
    if (!window.Holds(at[2], at[3])) return 0;
    const int64_t output = shape.output.Offset(at[0], at[1], row, column);
    if (!shape.takes_max) return static_cast<float>(upstream[output]) / window.divisor();
    const auto is_highest = [&, highest = static_cast<float>(out[output])](int64_t offset) {
      return static_cast<float>(x[offset]) == highest;
    };
    const bool chosen = is_highest(index) && window.Find(is_highest) == index;
    return chosen ? static_cast<float>(upstream[output]) : 0;
  }

  __device__ void operator()() const {
    ForEach(shape.input.elements(), [&](int64_t index) {
      const Images::Position at = shape.input.PositionOf(index);
      const PoolShape::Span rows = Around(0, at[2]);
      const PoolShape::Span columns = Around(1, at[3]);
      float total = 0;
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t column = columns.begin; column < columns.end; ++column) {
          total += Share(index, at, row, column);
        }
      }
      dx[index] = static_cast<T>(total);
    });
  }
};

Launch BindPool(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const Pool<T> body{PoolShape::Of(op), op.Data<T>("X"), op.Data<T>("Out")};
    return BindThreads(Gpu::Of(op), body, op.Size("Out"));
  });
}

Launch BindPoolGrad(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const PoolGrad<T> body{PoolShape::Of(op), op.Data<T>("X"), op.Data<T>("Out"),
                           op.Data<T>("Out@GRAD"), op.Data<T>("X@GRAD")};
    return BindThreads(Gpu::Of(op), body, op.Size("X"));
  });
}

}  // namespace

void AddPool2d(KernelRegistry& kernels) {
  kernels.Add("pool2d", {BindPool, NoFloat64});
  kernels.Add("pool2d_grad", {BindPoolGrad, NoFloat64});
}

}  // namespace shakedown::cuda
