#pragma once

#include <cstdint>
#include <vector>

namespace shakedown {

// Bytes that are in use from task `first` to task `last`, both included.
struct Interval {
  int64_t bytes = 0;
  int first = 0;
  int last = 0;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Places the intervals so that those in use together do not overlap.
Packing Pack(const std::vector<Interval>& intervals);

// The most bytes in use at once, which no packing can beat.
int64_t PeakLiveBytes(const std::vector<Interval>& intervals);

}  // namespace shakedown
