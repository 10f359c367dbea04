// Reduces host buffers elementwise, for the CPU collectives. The buffers are combined in the order
// given, so every member gets the same bits, and half-precision results are rounded only once.

#pragma once

#include <span>

#include "comm/process_group.h"

namespace shakedown {

// Reduces `count` elements of each buffer in `terms` into `out`, which must be none of them.
void Combine(std::span<const std::byte* const> terms, std::byte* out, int64_t count, DType dtype,
             Reduction reduction);

}  // namespace shakedown
