#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

namespace emulator::runtime {

// A vector clock. A queue is a sequence of work that runs in order: a stream, or one branch of a
// graph. A clock says how many items of each queue come before some point.
class Clock {
 public:
  uint64_t operator[](size_t queue) const { return queue < ticks_.size() ? ticks_[queue] : 0; }
  size_t size() const { return ticks_.size(); }

  void Raise(size_t queue, uint64_t tick) {
    if (queue >= ticks_.size()) ticks_.resize(queue + 1);
    ticks_[queue] = std::max(ticks_[queue], tick);
  }

  void Join(const Clock& other) {
    for (size_t queue = other.size(); queue-- > 0;) Raise(queue, other[queue]);
  }

  bool Covers(const Clock& other) const {
    for (size_t queue = 0; queue < other.size(); ++queue) {
      if ((*this)[queue] < other[queue]) return false;
    }
    return true;
  }

 private:
  std::vector<uint64_t> ticks_;
};

}  // namespace emulator::runtime
