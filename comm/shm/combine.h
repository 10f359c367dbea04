#pragma once

#include <span>

#include "comm/process_group.h"

namespace shakedown {

// Combines `count` elements of each term into `out`, which is none of them. It goes through the
// terms in order, so that every member gets the same bits, and 16-bit numbers are rounded only at
// the end.
void Combine(std::span<const std::byte* const> terms, std::byte* out, int64_t count, DType dtype,
             Reduction reduction);

}  // namespace shakedown
