#pragma once

// Device and pinned memory. Both come from one reserved range, whose addresses are never reused.

#include <cstddef>
#include <cstdint>
#include <string>

#include "tests/emulator/runtime/history.h"

namespace emulator::runtime {

inline constexpr size_t kAddressSpaceBytes = size_t{1} << 40;
inline constexpr size_t kAllocationAlignment = 256;

enum class MemoryKind { kPageable, kPinned, kDevice };

struct Allocation {
  char* data;
  size_t bytes;
  int device;  // kAnyDevice for pinned memory.
  History history;
};

// Zeroed pages that cost nothing until they are touched.
char* Reserve(size_t bytes, int protection);

char* AddressSpace();
MemoryKind KindOf(const void* data);

// Null if the addresses have run out.
void* Allocate(size_t bytes, int device);
void Release(const Allocation& allocation);

// The live allocation that holds the whole range, or null.
Allocation* FindAllocation(const void* data, size_t bytes);

// The same, but a violation unless the running work may touch the range.
Allocation& RequireAccessible(const void* data, size_t bytes, Access access);

// Device memory can be touched only while one of these exists.
class OpenDeviceMemory {
 public:
  OpenDeviceMemory();
  ~OpenDeviceMemory();
  OpenDeviceMemory(const OpenDeviceMemory&) = delete;
  OpenDeviceMemory& operator=(const OpenDeviceMemory&) = delete;
};

}  // namespace emulator::runtime
