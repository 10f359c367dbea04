#pragma once

#include <cstddef>

#include "tests/emulator/runtime/clock.h"

namespace emulator::runtime {

// An H100's limits.
inline constexpr int kMaxThreadsPerBlock = 1024;
inline constexpr int kMaxBlock[] = {1024, 1024, 64};
inline constexpr int kMaxGrid[] = {2147483647, 65535, 65535};
inline constexpr int kDefaultSharedBytes = 48 << 10;

struct Device {
  int physical = 0;
  size_t total_bytes = 0;
  size_t free_bytes = 0;
  Clock submitted;  // Covers all work, even that of streams since destroyed.
};

// Ordinals count visible devices only.
int CurrentDevice();
Device& DeviceAt(int ordinal);

}  // namespace emulator::runtime
