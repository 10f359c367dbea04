#pragma once

// Puts operations on their streams, in the order that NCCL gives them, and waits for them.

#include <nccl.h>

#include <vector>

#include "tests/emulator/nccl/operation.h"

namespace emulator::nccl {

// Whether the operations' streams are capturing. Fails if only some of them are.
ncclResult_t CheckStreams(const std::vector<Operation>& operations, bool& capturing);

// Makes one launch of them. It follows its communicators' earlier work, whatever the stream, and
// is a point at which all its streams meet.
ncclResult_t Issue(const std::vector<Operation>& operations);

// Runs what it can of the communicator's work, and says whether it has all finished.
bool Flush(const Communicator& communicator);

// Runs what it can of the launches of destroyed graphs, and says whether they have all finished.
// A violation if a graph that still exists holds the communicator's work.
bool FlushGraphs(const Communicator& communicator, const char* function);

}  // namespace emulator::nccl
