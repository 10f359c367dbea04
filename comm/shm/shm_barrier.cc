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

void Doorbell::Ring() {
  ++rings_;
  if (sleepers_ > 0) Futex(rings_, FUTEX_WAKE, INT_MAX);
}

void Doorbell::Wait(uint32_t heard, bool spin) {
  const auto stop = std::chrono::steady_clock::now() + kSpinTime;
  while (spin && std::chrono::steady_clock::now() < stop) {
    if (rings_ != heard) return;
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
