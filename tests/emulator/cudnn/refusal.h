#pragma once

#include <cudnn.h>

#include <string>

namespace emulator::cudnn {

// Thrown inside the library. The entry point returns the status and keeps the reason for
// cudnnGetLastErrorString.
struct Refusal {
  cudnnStatus_t status;
  std::string reason;
};

inline void Require(bool condition, cudnnStatus_t status, const std::string& reason) {
  if (!condition) throw Refusal{status, reason};
}

inline std::string& LastError() {
  thread_local std::string reason;
  return reason;
}

}  // namespace emulator::cudnn
