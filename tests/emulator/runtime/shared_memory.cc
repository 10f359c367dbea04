#include "tests/emulator/runtime/shared_memory.h"

#include <sanitizer/asan_interface.h>

#include <cstring>
#include <vector>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/block.h"

namespace emulator::runtime {
namespace {

constexpr int kWarps = kMaxThreadsPerBlock / kWarpSize;
constexpr int kSeveral = -1;

// Stands for several unordered accesses when its warp or its thread is kSeveral.
struct Visit {
  uint64_t time = 0;
  int16_t warp = 0;
  int16_t thread = 0;
  bool atomic = false;
};

// One for each byte, as neighbouring threads may own the halves of a word.
struct Cell {
  Visit write;
  Visit read;
};

// Time moves on at each block, barrier and warp function.
struct SharedMemoryState {
  SharedMemory memory;
  size_t dynamic_end;  // Of what the launch asked for.
  size_t dynamic_limit;
  Cell* cells;
  uint64_t now;
  uint64_t block_start;
  uint64_t barrier;
  uint64_t warp_function[kWarps];
  uint64_t warp_barrier[kWarps];
} block;

bool Ordered(const Visit& earlier, const Visit& self, const uint64_t* warp_times) {
  return earlier.time < block.barrier || earlier.thread == self.thread ||
         (earlier.warp == self.warp && earlier.time < warp_times[self.warp]);
}

Visit Merge(const Visit& earlier, Visit self, const uint64_t* warp_times) {
  if (Ordered(earlier, self, warp_times)) return self;
  self.thread = kSeveral;
  if (earlier.warp != self.warp) self.warp = kSeveral;
  return self;
}

[[noreturn]] void Race(Access access, const Visit& other, const char* other_verb) {
  KernelViolation(
      std::string(Verb(access)) + " shared memory that " +
      (other.thread == kSeveral ? "other threads" : "thread " + std::to_string(other.thread)) +
      " " + other_verb + ", with no barrier between");
}

void Update(Cell& cell, const Visit& self, Access access) {
  if (!Ordered(cell.write, self, block.warp_barrier) && !(self.atomic && cell.write.atomic)) {
    Race(access, cell.write, "wrote");
  }
  if (access == Access::kRead) {
    cell.read = Merge(cell.read, self, block.warp_function);
  } else {
    if (!Ordered(cell.read, self, block.warp_function)) Race(access, cell.read, "read");
    cell.write = Merge(cell.write, self, block.warp_barrier);
  }
}

}  // namespace

void BeginSharedMemory(const SharedMemory& memory, size_t dynamic_bytes) {
  auto& cells = Global<std::vector<Cell>>();
  cells.resize(memory.bytes);
  block.cells = cells.data();
  block.memory = memory;
  block.dynamic_end = memory.dynamic_offset + dynamic_bytes;
  // A kernel that was built at run time has no dynamic part.
  block.dynamic_limit = std::min(memory.dynamic_offset + kMaxSharedBytes, memory.bytes);
  ASAN_POISON_MEMORY_REGION(memory.data + block.dynamic_end,
                            block.dynamic_limit - block.dynamic_end);
}

void EndSharedMemory() {
  ASAN_UNPOISON_MEMORY_REGION(block.memory.data + block.memory.dynamic_offset,
                              block.dynamic_limit - block.memory.dynamic_offset);
}

void ResetSharedMemory() {
  block.block_start = block.barrier = ++block.now;
#ifndef EMULATOR_ACCESS_HOOKS
  // With the hooks, only the bytes that the block goes on to touch are poisoned.
  std::memset(block.memory.data, 0xFF, block.dynamic_end);
  std::memset(block.memory.data + block.dynamic_limit, 0xFF,
              block.memory.bytes - block.dynamic_limit);
#endif
}

void OrderBlock() { block.barrier = ++block.now; }

void OrderWarp(int warp, bool publishes_writes) {
  block.warp_function[warp] = ++block.now;
  if (publishes_writes) block.warp_barrier[warp] = block.now;
}

void CheckSharedAccess(size_t offset, size_t bytes, Access access, bool atomic) {
  const size_t end = offset + bytes;
  if ((end > block.dynamic_end && offset < block.dynamic_limit) || end > block.memory.bytes) {
    KernelViolation(std::string(Verb(access)) + " past the shared memory that the launch has");
  }
  const int thread = RunningThread();
  const Visit self{block.now, static_cast<int16_t>(thread / kWarpSize),
                   static_cast<int16_t>(thread), atomic};
  for (size_t at = offset; at < end; ++at) {
    Cell& cell = block.cells[at];
    if (cell.write.time < block.block_start) block.memory.data[at] = static_cast<char>(0xFF);
    Update(cell, self, access);
  }
}

}  // namespace emulator::runtime
