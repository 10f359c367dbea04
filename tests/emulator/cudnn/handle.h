#pragma once

#include <cudnn.h>

namespace emulator::cudnn {

struct Handle {
  int device = 0;
  cudaStream_t stream = nullptr;
};

cudnnHandle_t CreateHandle();
void DestroyHandle(cudnnHandle_t handle);

// Refuses a null handle. A violation if it was destroyed or never made.
Handle& GetHandle(cudnnHandle_t handle);

}  // namespace emulator::cudnn
