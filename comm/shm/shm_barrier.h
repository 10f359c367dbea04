#pragma once

#include <atomic>
#include <cstdint>

namespace shakedown {

// A reusable barrier that lives in memory shared between processes. All zeros is its first state.
class ShmBarrier {
 public:
  void Wait(int members, bool spin);

 private:
  alignas(64) std::atomic<uint32_t> arrived_;
  alignas(64) std::atomic<uint32_t> generation_;
  std::atomic<uint32_t> sleepers_;
};

}  // namespace shakedown
