#include "runtime/footprint.h"

#include <algorithm>

namespace shakedown {
namespace {

bool AnyOverlap(const std::vector<ByteRange>& some, const std::vector<ByteRange>& others) {
  return std::ranges::any_of(some, [&](ByteRange one) {
    return std::ranges::any_of(others, [&](ByteRange other) { return Overlap(one, other); });
  });
}

}  // namespace

void Footprint::Add(const Footprint& other) {
  reads.insert(reads.end(), other.reads.begin(), other.reads.end());
  writes.insert(writes.end(), other.writes.begin(), other.writes.end());
}

bool Footprint::ConflictsWith(const Footprint& other) const {
  return AnyOverlap(writes, other.writes) || AnyOverlap(writes, other.reads) ||
         AnyOverlap(reads, other.writes);
}

}  // namespace shakedown
