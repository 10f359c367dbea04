// Stands in for libcuda.so.1, which programs open to learn whether a driver is installed.

#include <cuda.h>

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}
