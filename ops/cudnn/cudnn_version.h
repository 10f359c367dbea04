// Reports the version of the cuDNN library that is loaded, without exposing cuDNN's headers.

#pragma once

#include <string>

namespace shakedown::cuda {

// Such as "9.19.0".
std::string CudnnVersion();

}  // namespace shakedown::cuda
