#pragma once

// What kernels that are compiled for the host call in the runtime.

#include <cstddef>
#include <cstdint>

namespace emulator::runtime {

inline constexpr int kWarpSize = 32;
inline constexpr int kMaxSharedBytes = 227 << 10;
inline constexpr size_t kMaxArgumentBytes = 32764;

struct HostKernel {
  const char* mangled_type;
  size_t bytes;
  void (*run)(const void* body);
  void* (*dynamic_shared_memory)();
};

bool RegisterHostKernel(const HostKernel& kernel);

// Returns the number of threads whose predicate is true. `line` tells barriers apart.
int BlockBarrier(bool predicate, int line);

void WarpBarrier(unsigned mask);
unsigned Ballot(unsigned mask, bool predicate);

enum class ShuffleMode { kIndex, kUp, kDown, kXor };
uint64_t Shuffle(unsigned mask, uint64_t value, ShuffleMode mode, unsigned operand, int width);

// Comes before an atomic operation, which the compiler's instrumentation must not see.
void CheckAtomic(void* data, size_t bytes);

}  // namespace emulator::runtime
