#include "comm/shm/shm_barrier.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <chrono>
#include <climits>

namespace shakedown {
namespace {

// About what sleeping and waking cost.
constexpr std::chrono::microseconds kSpinTime(100);

// std::atomic::wait would use a private futex, which does not reach other processes.
void Futex(std::atomic<uint32_t>& word, int operation, uint32_t value) {
  syscall(SYS_futex, &word, operation, value, nullptr, nullptr, 0);
}

}  // namespace

void ShmBarrier::Wait(int members, bool spin) {
  const uint32_t generation = generation_;
  if (++arrived_ == static_cast<uint32_t>(members)) {
    arrived_ = 0;
    ++generation_;
    if (sleepers_ > 0) Futex(generation_, FUTEX_WAKE, INT_MAX);
    return;
  }
  const auto stop = std::chrono::steady_clock::now() + kSpinTime;
  while (spin && std::chrono::steady_clock::now() < stop) {
    if (generation_ != generation) return;
  }
  ++sleepers_;
  while (generation_ == generation) Futex(generation_, FUTEX_WAIT, generation);
  --sleepers_;
}

}  // namespace shakedown
