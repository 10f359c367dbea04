#include "ops/common/convert.h"
#include "ops/elementwise/family.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

template <typename From, typename To>
Launch BindCastOf(const Binding& op) {
  return [x = op.Data<From>("X"), out = op.Data<To>("Out"), size = op.Size("X")] {
    ParallelFor(size, kParallelGrain, [=](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) out[i] = ConvertNumber<To>(x[i]);
    });
  };
}

Launch BindCast(const Binding& op) {
  return VisitDType(op.Type("X").dtype, [&](auto from) {
    return VisitDType(op.Type("Out").dtype,
                      [&](auto to) { return BindCastOf<decltype(from), decltype(to)>(op); });
  });
}

}  // namespace

void AddCastCpu(KernelRegistry& kernels) { kernels.Add("cast", {BindCast, AllNative}); }

}  // namespace shakedown
