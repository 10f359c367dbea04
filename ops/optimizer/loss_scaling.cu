#include "ops/optimizer/loss_scaling.h"

#include "ops/optimizer/family.h"
#include "runtime/cuda/packs.cuh"

namespace shakedown::cuda {
namespace {

// There may be hundreds, so their addresses are in the op's storage.
template <typename T>
struct GradientList {
  explicit GradientList(const Binding& op)
      : all(reinterpret_cast<const ScaledGradient<T>*>(op.storage())), count(op.Count("X")) {
    const std::vector<ScaledGradient<T>> list = ScaledGradient<T>::AllOf(op);
    op.device().Write(op.storage(), std::as_bytes(std::span(list)));
    for (const ScaledGradient<T>& each : list) largest = std::max(largest, each.size);
  }

  const ScaledGradient<T>* all;
  int count;
  int64_t largest = 0;
};

template <typename T>
struct UnscaleGradients {
  GradientList<T> gradients;
  const float* scale;
  bool* found;

  __device__ void operator()() const {
    const float inverse = 1 / *scale;
    bool overflowed = false;
    for (int index = 0; index < gradients.count; ++index) {
      const ScaledGradient<T> each = gradients.all[index];
      ForPacks<kPack<T>>(each.size, true, [&](auto at) {
        const auto values = at.Load(each.in);
        at.Store(each.out, [&](int i) {
          const auto result = static_cast<float>(static_cast<T>(values[i] * inverse));
          overflowed |= !(fabsf(result) <= std::numeric_limits<float>::max());
          return result;
        });
      });
    }
    if (overflowed) *found = true;
  }
};

template <typename T>
struct ClearAndUpdateScale {
  GradientList<T> gradients;
  const bool* found;
  ScaleUpdate update;

  __device__ void operator()() const {
    const bool clears = *found;
    for (int index = 0; index < gradients.count; ++index) {
      const ScaledGradient<T> each = gradients.all[index];
      if (!clears && each.in == each.out) continue;
      ForPacks<kPack<T>>(each.size, true, [&](auto at) {
        const auto values = at.Load(each.in);
        at.Store(each.out, [&](int i) { return clears ? 0.0F : values[i]; });
      });
    }
    if (GridThread() == 0) update.Apply();
  }
};

Launch BindUnscaleGradients(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const UnscaleGradients<T> body{GradientList<T>(op), op.Data("Scale"),
                                   op.Data<bool>("FoundInfinite")};
    return InSequence({op.device().BindZero(op.Data<std::byte>("FoundInfinite"), 1),
                       BindPacks<kPack<T>>(op, body, body.gradients.largest)});
  });
}

Launch BindClearAndUpdateScale(const Binding& op) {
  return VisitFloat(op.Type("X").dtype, [&]<typename T>(T) {
    const ClearAndUpdateScale<T> body{GradientList<T>(op), op.Data<bool>("FoundInfinite"),
                                      ScaleUpdate(op)};
    return BindPacks<kPack<T>>(op, body, body.gradients.largest);
  });
}

int64_t GradientListBytes(const OpView& op) {
  return op.Count("X") * int64_t{sizeof(ScaledGradient<float>)};
}

}  // namespace

void AddLossScaling(KernelRegistry& kernels) {
  kernels.Add("check_finite_and_unscale",
              {.bind = BindUnscaleGradients, .supports = NoFloat64, .storage = GradientListBytes});
  kernels.Add(
      "update_loss_scaling",
      {.bind = BindClearAndUpdateScale, .supports = NoFloat64, .storage = GradientListBytes});
}

}  // namespace shakedown::cuda
