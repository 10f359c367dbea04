#pragma once

#include <limits>

#include "runtime/kernel.h"

namespace shakedown {

// How update_loss_scaling moves the scale and its two counts of steps in a row.
class ScaleUpdate {
 public:
  explicit ScaleUpdate(const Binding& op)
      : overflowed_(op.Data<bool>("FoundInfinite")),
        scale_(op.Data("PrevLossScaling")),
        good_(op.Data<int32_t>("InGoodSteps")),
        bad_(op.Data<int32_t>("InBadSteps")),
        new_scale_(op.Data("LossScaling")),
        new_good_(op.Data<int32_t>("OutGoodSteps")),
        new_bad_(op.Data<int32_t>("OutBadSteps")),
        good_needed_(op.Int("incr_every_n_steps")),
        bad_needed_(op.Int("decr_every_n_nan_or_inf")),
        growth_(op.Float("incr_ratio")),
        shrinkage_(op.Float("decr_ratio")),
        stopped_(op.Bool("stop_update")) {}

  // Reads device memory, so it is for kernels.
  constexpr void Apply() const {
    float scale = *scale_;
    int64_t good = *good_;
    int64_t bad = *bad_;
    if (!stopped_) {
      good = *overflowed_ ? 0 : good + 1;
      bad = *overflowed_ ? bad + 1 : 0;
      if (bad == bad_needed_) {
        scale = scale * shrinkage_ < 1 ? 1 : scale * shrinkage_;
        bad = 0;
      }
      if (good == good_needed_) {
        if (scale * growth_ <= std::numeric_limits<float>::max()) scale *= growth_;
        good = 0;
      }
    }
    *new_scale_ = scale;
    *new_good_ = static_cast<int32_t>(good);
    *new_bad_ = static_cast<int32_t>(bad);
  }

 private:
  const bool* overflowed_;
  const float* scale_;
  const int32_t* good_;
  const int32_t* bad_;
  float* new_scale_;
  int32_t* new_good_;
  int32_t* new_bad_;
  int64_t good_needed_;
  int64_t bad_needed_;
  float growth_;
  float shrinkage_;
  bool stopped_;
};

// One of the op's gradients. The two are the same bytes unless the old value is still needed.
template <typename T>
struct ScaledGradient {
  const T* in;
  T* out;
  int64_t size;

  static std::vector<ScaledGradient> AllOf(const Binding& op) {
    std::vector<ScaledGradient> all(op.Count("X"));
    for (int i = 0; i < op.Count("X"); ++i) {
      all[i] = {op.Data<T>("X", i), op.Data<T>("Out", i), op.Type("X", i).elements()};
    }
    return all;
  }
};

}  // namespace shakedown
