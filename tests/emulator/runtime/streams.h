#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "tests/emulator/runtime/scheduler.h"

namespace emulator::runtime {

struct Capture;

struct Stream {
  static constexpr const char* kKind = "a stream";

  int device = 0;
  size_t queue = 0;
  bool legacy = false;
  bool blocking = false;  // Whether it takes turns with the legacy stream.
  bool queried = false;
  Clock clock;

  // While it is part of a capture, which has queues and clocks of its own.
  std::shared_ptr<Capture> capture;
  size_t branch = 0;
  Clock captured;
};

Stream& StreamAt(cudaStream_t handle);

// Fails for a stream whose capture is invalidated. Fails for the legacy stream while a blocking
// stream is capturing, and invalidates that capture.
cudaError_t CheckUsable(Stream& stream);

// What the stream's next work would follow, counting the legacy stream's implicit ordering.
Clock& Position(Stream& stream);

// Submits the work, or captures it.
cudaError_t AddWork(Stream& stream, WorkPtr work);

// The first query of unfinished work runs nothing, so callers must cope with "not ready".
cudaError_t Query(const Clock& clock, bool& queried);

}  // namespace emulator::runtime
