#include "comm/shm/shm_barrier.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>
#include <thread>

namespace shakedown {
namespace {

// A rank with its own core spins through most waits: a virtual core that sleeps is often woken on
// its waker's physical core, which the two then share. After a short time the rank yields to other
// threads while it spins.
constexpr std::chrono::microseconds kTightSpinTime(20);
constexpr std::chrono::milliseconds kSpinTime(500);

// std::atomic::wait would use a private futex, which does not reach other processes.
void Futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

void Doorbell::Ring() {
  ++rings_;
  if (sleepers_ > 0) Futex(rings_, FUTEX_WAKE, INT_MAX);
}

void Doorbell::Wait(uint32_t heard, bool spin) {
  using Clock = std::chrono::steady_clock;
  const Clock::time_point start = Clock::now();
  for (Clock::duration waited{}; spin && waited < kSpinTime; waited = Clock::now() - start) {
    if (rings_ != heard) return;
    if (waited > kTightSpinTime) std::this_thread::yield();
  }
  ++sleepers_;
  while (rings_ == heard) Futex(rings_, FUTEX_WAIT, heard);
  --sleepers_;
}

void ShmBarrier::Wait(int members, bool spin) {
  const uint32_t heard = opened_.rings();
  if (++arrived_ < static_cast<uint32_t>(members)) return opened_.Wait(heard, spin);
  arrived_ = 0;
  opened_.Ring();
}

}  // namespace shakedown
