// Reads the host's monotonic clock, in seconds. All processes of one host share that clock, so
// their times can be compared; times from different hosts cannot.

#pragma once

#include <chrono>

namespace shakedown {

inline double Now() {
  return std::chrono::duration<double>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace shakedown
