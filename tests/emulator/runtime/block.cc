#include "tests/emulator/runtime/block.h"

#include <sys/mman.h>

#include <bit>
#include <deque>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/fiber.h"
#include "tests/emulator/runtime/memory.h"
#include "tests/emulator/runtime/shared_memory.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator::runtime {
namespace {

enum class WarpFunction : uint8_t { kBarrier, kBallot, kShuffle };

struct Thread {
  Fiber* fiber;  // Null until it first waits, so threads that never do share one.
  uint3 index;
  // Its part in the warp function that it is waiting in.
  unsigned mask;
  WarpFunction function;
  int source;
  uint64_t value;
  uint64_t result;
};

// Sets of lanes.
struct Warp {
  unsigned live;
  unsigned runnable;
  unsigned in_function;
};

struct Block {
  void (*run)(const void*);
  const void* body;
  int size;
  int warp_count;
  int live;
  int thread;
  int warp_step;
  bool lanes_descend;
  int at_barrier;
  int barrier_line;
  int barrier_votes;
  int barrier_result;
  Fiber* fiber;
  Fiber* host;
  int idle_count;
  Fiber* idle[kMaxThreadsPerBlock];
  Warp warps[kMaxThreadsPerBlock / kWarpSize];
  Thread threads[kMaxThreadsPerBlock];
} block;

// Makes the next runnable thread the running one. False when all have exited.
bool PickThread() {
  int warp = block.thread / kWarpSize;
  for (int tried = 0; block.warps[warp].runnable == 0; ++tried) {
    if (block.live == 0) return false;
    if (tried == block.warp_count) {
      KernelViolation("waits with its block at a barrier or warp function that can never complete");
    }
    warp = (warp + block.warp_step) % block.warp_count;
  }
  unsigned& runnable = block.warps[warp].runnable;
  const int lane =
      block.lanes_descend ? 31 - std::countl_zero(runnable) : std::countr_zero(runnable);
  runnable &= ~(1U << lane);
  block.thread = warp * kWarpSize + lane;
  threadIdx = block.threads[block.thread].index;
  return true;
}

void SwitchTo(Fiber* next) { std::exchange(block.fiber, next)->SwitchTo(*next); }

void ReleaseBarrierIfFull() {
  if (block.at_barrier == 0 || block.at_barrier < block.live) return;
  block.at_barrier = 0;
  block.barrier_result = std::exchange(block.barrier_votes, 0);
  for (int i = 0; i < block.warp_count; ++i) block.warps[i].runnable = block.warps[i].live;
  OrderBlock();
}

// Completes the warp function that `thread` is in, if all its lanes have arrived.
void ReleaseWarpIfFull(int thread) {
  Warp& warp = block.warps[thread / kWarpSize];
  const Thread& caller = block.threads[thread];
  const unsigned members = caller.mask & warp.live;
  if (caller.function == WarpFunction::kShuffle && members != caller.mask) {
    KernelViolation("leaves a shuffle without a lane that its mask names, as that lane has exited");
  }
  if ((members & ~warp.in_function) != 0) return;
  Thread* lanes = &block.threads[thread - thread % kWarpSize];
  unsigned votes = 0;
  for (unsigned rest = members; rest != 0; rest &= rest - 1) {
    const int lane = std::countr_zero(rest);
    // That lane may yet leave a function with other members, and join this one.
    if (lanes[lane].mask != caller.mask || lanes[lane].function != caller.function) return;
    votes |= static_cast<unsigned>(lanes[lane].value != 0) << lane;
  }
  for (unsigned rest = members; rest != 0; rest &= rest - 1) {
    Thread& lane = lanes[std::countr_zero(rest)];
    if (caller.function != WarpFunction::kShuffle) {
      lane.result = votes;
    } else {
      // What comes from a lane outside the mask is undefined.
      lane.result = (members >> lane.source & 1) != 0 ? lanes[lane.source].value : ~uint64_t{0};
    }
  }
  warp.in_function &= ~members;
  warp.runnable |= members;
  OrderWarp(thread / kWarpSize, caller.function == WarpFunction::kBarrier);
}

// The others no longer wait for a thread that has exited.
void ExitThread() {
  const int lane = block.thread % kWarpSize;
  Warp& warp = block.warps[block.thread / kWarpSize];
  block.threads[block.thread].fiber = nullptr;
  warp.live &= ~(1U << lane);
  --block.live;
  for (unsigned rest = warp.in_function; rest != 0; rest &= (rest - 1) & warp.in_function) {
    ReleaseWarpIfFull(block.thread - lane + std::countr_zero(rest));
  }
  ReleaseBarrierIfFull();
}

[[noreturn]] void RunThreads() {
  for (;;) {
    block.run(block.body);
    ExitThread();
    Fiber* next = PickThread() ? block.threads[block.thread].fiber : block.host;
    if (next == nullptr) continue;
    block.idle[block.idle_count++] = block.fiber;
    SwitchTo(next);
  }
}

// A fiber that will start the running thread.
Fiber* IdleFiber() {
  if (block.idle_count > 0) return block.idle[--block.idle_count];
  auto& fibers = Global<std::deque<Fiber>>();
  constexpr size_t kGuardBytes = size_t{64} << 10;
  char* guard = PrivateMemory() + (fibers.size() + 1) * kStackBytes;
  mprotect(guard, kGuardBytes, PROT_NONE);
  // Staggered, so that the tops of the stacks do not compete for the same cache sets.
  const size_t stagger = fibers.size() % 128 * 320;
  return &fibers.emplace_back(guard + kGuardBytes, kStackBytes - kGuardBytes - stagger, RunThreads);
}

void Suspend() {
  block.threads[block.thread].fiber = block.fiber;
  PickThread();
  Fiber* next = block.threads[block.thread].fiber;
  if (next != block.fiber) SwitchTo(next == nullptr ? IdleFiber() : next);
}

uint64_t JoinWarp(WarpFunction function, unsigned mask, uint64_t value, int source) {
  const unsigned self = 1U << (block.thread % kWarpSize);
  if ((mask & self) == 0) KernelViolation("calls a warp function whose mask leaves it out");
  Thread& thread = block.threads[block.thread];
  thread.function = function;
  thread.mask = mask;
  thread.value = value;
  thread.source = source;
  block.warps[block.thread / kWarpSize].in_function |= self;
  ReleaseWarpIfFull(block.thread);
  Suspend();
  return thread.result;
}

std::string Describe(uint3 index) {
  return "(" + std::to_string(index.x) + ", " + std::to_string(index.y) + ", " +
         std::to_string(index.z) + ")";
}

}  // namespace

char* PrivateMemory() {
  static char* const memory = Reserve(kPrivateBytes, PROT_READ | PROT_WRITE);
  return memory;
}

void PrepareBlocks(const HostKernel& kernel) {
  block.run = kernel.run;
  block.body = PrivateMemory();
  block.size = static_cast<int>(blockDim.x * blockDim.y * blockDim.z);
  block.warp_count = (block.size + kWarpSize - 1) / kWarpSize;
  block.host = &Global<Fiber>();
  for (int i = 0; i < block.size; ++i) block.threads[i].index = Unflatten(i, blockDim);
}

void RunBlock(uint64_t seed) {
  for (int i = 0; i < block.warp_count; ++i) {
    const unsigned lanes = ~0U >> std::max(0, (i + 1) * kWarpSize - block.size);
    block.warps[i] = {lanes, lanes, 0};
  }
  block.live = block.size;
  block.lanes_descend = (seed & 1) != 0;
  block.warp_step = (seed & 2) != 0 ? 1 : block.warp_count - 1;
  block.thread = static_cast<int>((seed >> 2) % block.size);
  block.fiber = block.host;
  PickThread();
  SwitchTo(IdleFiber());
}

int RunningThread() { return block.thread; }

void KernelViolation(const std::string& what) {
  Violation(*RunningTask()->work->name + ": thread " + Describe(threadIdx) + " of block " +
            Describe(blockIdx) + " " + what);
}

int BlockBarrier(bool predicate, int line) {
  if (block.at_barrier++ > 0 && line != block.barrier_line) {
    KernelViolation("is at the barrier on line " + std::to_string(line) +
                    " while others are at the one on line " + std::to_string(block.barrier_line));
  }
  block.barrier_line = line;
  block.barrier_votes += predicate ? 1 : 0;
  ReleaseBarrierIfFull();
  Suspend();
  return block.barrier_result;
}

void WarpBarrier(unsigned mask) { JoinWarp(WarpFunction::kBarrier, mask, 0, 0); }

unsigned Ballot(unsigned mask, bool predicate) {
  return static_cast<unsigned>(JoinWarp(WarpFunction::kBallot, mask, predicate ? 1 : 0, 0));
}

uint64_t Shuffle(unsigned mask, uint64_t value, ShuffleMode mode, unsigned operand, int width) {
  if (width < 1 || width > kWarpSize || (width & (width - 1)) != 0) {
    KernelViolation("shuffles with a width of " + std::to_string(width));
  }
  const int lane = block.thread % kWarpSize;
  const int first = lane & -width;
  const int amount = static_cast<int>(operand % kWarpSize);
  int source = first + (amount & (width - 1));
  if (mode == ShuffleMode::kUp) source = lane - amount < first ? lane : lane - amount;
  if (mode == ShuffleMode::kDown) source = lane + amount;
  if (mode == ShuffleMode::kXor) source = lane ^ amount;
  return JoinWarp(WarpFunction::kShuffle, mask, value, source < first + width ? source : lane);
}

}  // namespace emulator::runtime
