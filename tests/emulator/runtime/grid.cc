#include "tests/emulator/runtime/grid.h"

#include <cstring>
#include <numeric>
#include <random>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/block.h"
#include "tests/emulator/runtime/kernel_accesses.h"
#include "tests/emulator/runtime/shared_memory.h"

namespace emulator::runtime {

void RunGrid(const HostKernel& kernel, const LaunchShape& shape, const void* body) {
  // The seed is fixed, so a failure repeats.
  std::mt19937_64& random = Global<std::mt19937_64>();
  gridDim = shape.grid;
  blockDim = shape.block;
  std::memcpy(PrivateMemory(), body, kernel.bytes);
  const SharedMemory shared = SharedMemoryOf(kernel);
  BeginSharedMemory(shared, shape.shared_bytes);
  BeginKernelAccesses(shared);
  PrepareBlocks(kernel);

  // A stride that is coprime to the count visits every block once.
  const uint64_t blocks = uint64_t{gridDim.x} * gridDim.y * gridDim.z;
  uint64_t stride = random() % blocks;
  while (std::gcd(stride, blocks) != 1) ++stride;
  uint64_t next = random() % blocks;
  for (uint64_t i = 0; i < blocks; ++i, next = (next + stride) % blocks) {
    blockIdx = Unflatten(next, gridDim);
    ResetSharedMemory();
    RunBlock(random());
  }
  EndKernelAccesses();
  EndSharedMemory();
}

}  // namespace emulator::runtime
