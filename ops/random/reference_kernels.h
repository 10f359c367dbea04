// Provides the reference kernel of truncated_gaussian_random.

#pragma once

#include <cmath>
#include <numbers>

#include "ops/common/reference_kernel.h"
#include "ops/random/stream.h"
#include "ops/random/truncation.h"

namespace shakedown {

// Box and Muller's transform, drawing again under another key until a number is within the bounds.
template <typename Target, typename Number>
struct TruncatedNormal {
  explicit TruncatedNormal(const Binding& op)
      : out(op, "Out"),
        stream(op, op.Int("seed")),
        bounds(Truncation::Of(op)),
        mean(op.Real("mean")),
        deviation(op.Real("std")),
        items(op.Size("Out")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const RandomWords counter = SplitWords(stream.Global(0) + i);
    for (RandomKey key = stream.Key();; key = Threefry(key, {})) {
      const RandomWords words = Threefry(key, counter);
      const double normal = sqrt(-2 * log(1.0 - UnitFloat(words.first))) *
                            Cosine(2 * std::numbers::pi * UnitFloat(words.second));
      if (normal >= bounds.low && normal <= bounds.high)
        return out.Set(i, mean + deviation * normal);
    }
  }

  TensorAs<Target, Number> out;
  RandomStream stream;
  Truncation bounds;
  double mean, deviation;
  int64_t items;
};

template <typename Target>
void AddRandomReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("truncated_gaussian_random", PlainReferenceKernel<Target, TruncatedNormal>());
}

}  // namespace shakedown
