#pragma once

#include <cstdint>

namespace shakedown::cuda {

// The first bad input that a kernel met, such as a label out of range. Kernels cannot throw, so
// they leave this in device memory and carry on harmlessly.
struct Fault {
  // Which bound op reported it, counted from 1; 0 while there is none.
  int site = 0;
  int64_t element = 0;
  int64_t value = 0;
};

// What a kernel needs in order to report one.
struct FaultSite {
  Fault* fault = nullptr;
  int site = 0;
};

}  // namespace shakedown::cuda
