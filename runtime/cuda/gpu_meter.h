#pragma once

#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

// A step's time runs from the end of the one before, on the GPU's clock, so it includes any wait
// for the host or for data.
std::unique_ptr<StepMeter> MakeGpuMeter(Gpu& gpu, std::span<const std::byte> number);

}  // namespace shakedown::cuda
