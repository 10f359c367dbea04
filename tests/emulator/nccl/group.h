#pragma once

#include <nccl.h>

#include "tests/emulator/nccl/operation.h"

namespace emulator::nccl {

// Whether this thread is between ncclGroupStart and ncclGroupEnd.
bool InGroup();

// Checks the operation, and issues it or adds it to this thread's group.
ncclResult_t Submit(ncclComm_t handle, Operation operation);

}  // namespace emulator::nccl
