#pragma once

#include <cudnn.h>

namespace emulator::cudnn {

// Checks the arguments and adds the plan's work to the handle's stream.
void Execute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack);

// "convolution" or "attention", and empty for anything but a finalised plan.
const char* PlanKind(cudnnBackendDescriptor_t plan);

}  // namespace emulator::cudnn
