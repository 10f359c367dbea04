#pragma once

#include <cstdint>
#include <functional>

namespace shakedown {

// False under a sanitizer, whose allocator cannot be replaced.
bool CanCountAllocations();

struct Allocations {
  int64_t count = 0;
  int64_t largest_bytes = 0;
};

// What any thread takes from the heap while `work` runs.
Allocations CountAllocations(const std::function<void()>& work);

}  // namespace shakedown
