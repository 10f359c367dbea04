// Connects a program to the data loader. The caller must put a BatchQueue in the executor's
// resources under the key kReaderQueue.

#pragma once

#include "graph/program.h"

namespace shakedown {

// The key of the BatchQueue that `read` takes from.
constexpr int64_t kReaderQueue = 0;

// Turns a program's feeds into the outputs of a `read` op at its front. The queue's fields must be
// the feeds, in the same order.
Program WithReader(Program program, const OpRegistry& registry);

}  // namespace shakedown
