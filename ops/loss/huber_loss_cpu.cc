#include <algorithm>

#include "ops/loss/family.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

Launch Bind(const Binding& op) {
  return [size = op.Size("X"), delta = op.Float("delta"), x = op.Data("X"), y = op.Data("Y"),
          out = op.Data("Out"), residual = op.Data("Residual")] {
    ParallelFor(size, kParallelGrain, [=](int64_t begin, int64_t end) {
#pragma omp simd
      for (int64_t i = begin; i < end; ++i) {
        const float r = y[i] - x[i];
        const float slope = std::clamp(r, -delta, delta);
        residual[i] = r;
        out[i] = slope * (r - slope / 2);
      }
    });
  };
}

}  // namespace

void AddHuberLossCpu(KernelRegistry& kernels) { kernels.Add("huber_loss", {Bind, AllFloat32}); }

}  // namespace shakedown
