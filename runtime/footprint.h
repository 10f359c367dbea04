#pragma once

#include <cstddef>
#include <span>
#include <vector>

namespace shakedown {

using ByteRange = std::span<const std::byte>;

inline bool Overlap(ByteRange a, ByteRange b) {
  return a.data() < b.data() + b.size() && b.data() < a.data() + a.size();
}

// The device memory that some work touches.
struct Footprint {
  std::vector<ByteRange> reads;
  std::vector<ByteRange> writes;

  void Add(const Footprint& other);
  // Whether the order of the two matters.
  bool ConflictsWith(const Footprint& other) const;
};

}  // namespace shakedown
