#include "ops/optimizer/loss_scaling.h"

#include <algorithm>
#include <atomic>
#include <cmath>

#include "graph/half_float.h"
#include "ops/optimizer/family.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

struct Float32 {
  static float ToFloat(float number) { return number; }
  static float FromFloat(float number) { return number; }
};

// These kernels read half precision directly, since upcasting all gradients would take twice their
// memory.
template <typename Visit>
Launch VisitFormat(DType dtype, const Visit& visit) {
  return IsHalfPrecision(dtype) ? VisitHalf(dtype, visit) : visit(Float32());
}

// Returns whether all results are finite.
template <typename Format, typename T>
bool MultiplyAll(const T* in, float factor, T* out, int64_t count) {
  int others = 0;
#pragma omp simd reduction(| : others)
  for (int64_t i = 0; i < count; ++i) {
    const T result = Format::FromFloat(Format::ToFloat(in[i]) * factor);
    out[i] = result;
    others |= std::abs(Format::ToFloat(result)) <= std::numeric_limits<float>::max() ? 0 : 1;
  }
  return others == 0;
}

Launch BindUnscale(const Binding& op) {
  return VisitFormat(op.Type("X").dtype, [&]<typename Format>(Format) -> Launch {
    using Gradient = ScaledGradient<decltype(Format::FromFloat(0))>;
    return [all = Gradient::AllOf(op), scale = op.Data("Scale"),
            found = op.Data<bool>("FoundInfinite")] {
      const float inverse = 1 / *scale;
      std::atomic<bool> overflowed = false;
      for (const Gradient& each : all) {
        ParallelFor(each.size, kParallelGrain, [&](int64_t begin, int64_t end) {
          if (!MultiplyAll<Format>(each.in + begin, inverse, each.out + begin, end - begin))
            overflowed = true;
        });
      }
      *found = overflowed;
    };
  });
}

Launch BindScaleUpdate(const Binding& op) {
  return VisitFormat(op.Type("X").dtype, [&]<typename Format>(Format) -> Launch {
    using Gradient = ScaledGradient<decltype(Format::FromFloat(0))>;
    return [all = Gradient::AllOf(op), found = op.Data<bool>("FoundInfinite"),
            update = ScaleUpdate(op)] {
      for (const Gradient& each : all) {
        if (*found) {
          std::fill_n(each.out, each.size, 0);
        } else if (each.in != each.out) {
          std::copy_n(each.in, each.size, each.out);
        }
      }
      update.Apply();
    };
  });
}

}  // namespace

void AddLossScalingCpu(KernelRegistry& kernels) {
  kernels.Add("check_finite_and_unscale", {BindUnscale, NoFloat64});
  kernels.Add("update_loss_scaling", {BindScaleUpdate, NoFloat64});
}

}  // namespace shakedown
