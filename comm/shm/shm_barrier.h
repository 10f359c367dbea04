#pragma once

#include <atomic>
#include <cstdint>

namespace shakedown {

// These live in memory shared between processes. All zeros is their first state.

// A count that others can sleep on.
class Doorbell {
 public:
  uint32_t rings() const { return rings_; }
  void Ring();
  // Returns once `rings()` is no longer `heard`.
  void Wait(uint32_t heard, bool spin);

 private:
  alignas(64) std::atomic<uint32_t> rings_;
  std::atomic<uint32_t> sleepers_;
};

class ShmBarrier {
 public:
  void Wait(int members, bool spin);

 private:
  alignas(64) std::atomic<uint32_t> arrived_;
  Doorbell opened_;
};

}  // namespace shakedown
