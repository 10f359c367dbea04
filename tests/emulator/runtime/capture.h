#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <thread>
#include <vector>

#include "tests/emulator/runtime/graphs.h"
#include "tests/emulator/runtime/streams.h"

namespace emulator::runtime {

struct Capture : std::enable_shared_from_this<Capture> {
  // Makes the stream a new branch.
  void Admit(Stream& stream);
  void Add(Stream& stream, WorkPtr work);

  cudaError_t Invalidate(cudaError_t cause) {
    invalidated = true;
    return cause;
  }

  uint64_t id = 0;
  cudaStreamCaptureMode mode = cudaStreamCaptureModeGlobal;
  std::thread::id thread;
  bool invalidated = false;
  bool ended = false;
  std::vector<Stream*> streams;  // By branch. The capture began in the first.
  Graph graph;
};

// For the calls that cudaThreadExchangeStreamCaptureMode's documentation calls potentially unsafe.
// Fails if a capture forbids them to this thread, and invalidates it.
cudaError_t CheckUnsafeCall();

// Fails if any stream of the device is capturing, whatever the mode, and invalidates its capture.
cudaError_t CheckDeviceNotCapturing(int device);

// A capture that holds one of the device's blocking streams, or null.
Capture* BlockingCapture(int device);

}  // namespace emulator::runtime
