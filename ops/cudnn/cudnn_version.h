#pragma once

#include <string>

namespace shakedown::cuda {

// Of the library that is loaded, such as "9.19.0".
std::string CudnnVersion();

}  // namespace shakedown::cuda
