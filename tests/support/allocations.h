#pragma once

#include <cstdint>
#include <functional>

namespace shakedown {

// False under a sanitizer, whose allocator cannot be replaced.
bool CanCountAllocations();

// How often any thread takes from the heap while `work` runs. What oneDNN takes for itself inside a
// convolution is beyond our control, and is not counted.
int64_t CountAllocations(const std::function<void()>& work);

}  // namespace shakedown
