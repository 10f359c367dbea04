#pragma once

#include <chrono>

namespace shakedown {

// Seconds on the host's monotonic clock, which all its processes share.
inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace shakedown
