#include "ops/common/cuda/any_tensor.cuh"
#include "ops/common/cuda/map.cuh"
#include "ops/elementwise/family.h"

namespace shakedown::cuda {
namespace {

struct Unchanged {
  __device__ float operator()(float x) const { return x; }
};

template <typename Number>
struct AnyCast {
  AnyTensor x;
  AnyTensor out;
  int64_t size;

  __device__ void operator()() const {
    ForEach(size, [&](int64_t i) { out.Set(i, x.Get<Number>(i)); });
  }
};

Launch BindFloatCast(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename In>(In) {
    return VisitFloat(op.Type("Out").dtype,
                      [&]<typename Out>(Out) { return BindMapOf<In, Out>(op, Unchanged()); });
  });
}

Launch BindAnyCast(const Binding& op) {
  return VisitWidest(op.Type("X").dtype, [&]<typename Number>(Number) {
    return BindThreads(Gpu::Of(op), AnyCast<Number>{{op, "X"}, {op, "Out"}, op.Size("X")},
                       op.Size("X"));
  });
}

}  // namespace

void AddCast(KernelRegistry& kernels) {
  kernels.Add("cast", {BindFloatCast, OnlyFloats});
  kernels.Add("cast", {BindAnyCast, AllNativeOrHalf});
}

}  // namespace shakedown::cuda
