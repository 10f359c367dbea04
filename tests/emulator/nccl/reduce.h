#pragma once

#include <nccl.h>

#include <cstddef>
#include <span>

namespace emulator::nccl {

// Zero for a type that is not emulated.
size_t SizeOf(ncclDataType_t type);

// Folds the inputs in order, so every rank gets the same bits. `output` may be one of them.
void Reduce(ncclDataType_t type, ncclRedOp_t op, std::span<const char* const> inputs, char* output,
            size_t bytes);

}  // namespace emulator::nccl
