// Fills arrays with uniform or normal random numbers, on the calling thread. Each element depends
// only on the key and its index in the stream, so callers may divide a tensor among threads freely.

#pragma once

#include <cstdint>
#include <span>

#include "runtime/random.h"

namespace shakedown {

// Each writes elements [first, first + out.size()) of the key's stream.
void FillUniform(RandomKey key, int64_t first, float low, float high, std::span<float> out);
void FillNormal(RandomKey key, int64_t first, float mean, float deviation, std::span<float> out);

}  // namespace shakedown
