#pragma once

#include <nccl.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "tests/emulator/nccl/segment.h"
#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/clock.h"

namespace emulator::nccl {

// What is left of a call. It is run again until it gives something other than ncclInProgress.
using Step = std::function<ncclResult_t()>;

// The runtime's mutex guards it, since work runs under that one.
struct Communicator {
  int rank = 0;
  int ranks = 0;
  int device = 0;
  bool blocking = true;
  std::unique_ptr<Segment> segment;  // Null once it is destroyed or aborted.

  ncclResult_t error = ncclSuccess;  // It never clears.
  Step pending;                      // Of the call that returned ncclInProgress.
  bool polled = false;
  bool used = false;
  bool finalized = false;

  runtime::Clock issued;    // Covers its work, apart from that in graphs.
  runtime::Clock captured;  // Covers its work in the capture that `capture` numbers.
  uint64_t capture = 0;
  int captured_launches = 0;      // That still exist.
  const void* running = nullptr;  // The launch that is using the mailboxes.
};

using CommunicatorPtr = std::shared_ptr<Communicator>;

ncclComm_t Register(CommunicatorPtr communicator);
void Unregister(ncclComm_t handle);

// A violation if it is destroyed.
CommunicatorPtr Find(ncclComm_t handle);

// The same, and a violation too if an earlier call is still in progress.
CommunicatorPtr FindIdle(ncclComm_t handle, const char* function);

// Leaves `step` to ncclCommGetAsyncError, and returns ncclInProgress.
ncclResult_t Defer(Communicator& communicator, Step step);

// Runs `step` to its end. Call it without the mutex, which it takes only while the step runs.
ncclResult_t Await(const Step& step);

}  // namespace emulator::nccl
