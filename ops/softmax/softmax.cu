#include "ops/softmax/family.h"
#include "ops/softmax/softmax.cuh"

namespace shakedown::cuda {
namespace {

template <typename T>
struct Softmax {
  Lines lines;
  const T* x;
  T* out;

  __device__ void operator()() const {
    lines.ForEach([&](int64_t /*index*/, const Line& line) { SoftmaxOfLine(line, x, out); });
  }
};

template <typename T>
struct SoftmaxGradient {
  Lines lines;
  const T* out;
  const T* upstream;
  T* dx;

  __device__ void operator()() const {
    lines.ForEach([&](int64_t /*index*/, const Line& line) {
      const float expected = line.Reduce<SumReducer, kPack<T>>([&](auto at) {
        const auto weights = at.Load(out);
        const auto gradient = at.Load(upstream);
        return ReducePack<SumReducer>(at.Make([&](int i) { return weights[i] * gradient[i]; }));
      });
      line.Each<kPack<T>>([&](auto at) {
        const auto weights = at.Load(out);
        const auto gradient = at.Load(upstream);
        at.Store(dx, [&](int i) { return weights[i] * (gradient[i] - expected); });
      });
    });
  }
};

Launch BindSoftmax(const Binding& op) {
  const Lines lines(AroundAxis::Of(op.Dims("Out"), op.Int("axis")));
  return VisitFloat(op.Type("Out").dtype, [&]<typename T>(T) {
    return BindThreads(Gpu::Of(op), Softmax<T>{lines, op.Data<T>("X"), op.Data<T>("Out")},
                       lines.threads());
  });
}

Launch BindSoftmaxGrad(const Binding& op) {
  const Lines lines(AroundAxis::Of(op.Dims("Out"), op.Int("axis")));
  return VisitFloat(op.Type("Out").dtype, [&]<typename T>(T) {
    const SoftmaxGradient<T> body{lines, op.Data<T>("Out"), op.Data<T>("Out@GRAD"),
                                  op.Data<T>("X@GRAD")};
    return BindThreads(Gpu::Of(op), body, lines.threads());
  });
}

}  // namespace

void AddSoftmax(KernelRegistry& kernels) {
  kernels.Add("softmax", {BindSoftmax, NoFloat64});
  kernels.Add("softmax_grad", {BindSoftmaxGrad, NoFloat64});
}

}  // namespace shakedown::cuda
