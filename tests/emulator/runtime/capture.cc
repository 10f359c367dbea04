#include "tests/emulator/runtime/capture.h"

#include "tests/emulator/runtime/api.h"

namespace emulator::runtime {
namespace {

struct Captures {
  std::vector<std::shared_ptr<Capture>> active;
  uint64_t begun = 0;
};

thread_local cudaStreamCaptureMode thread_mode = cudaStreamCaptureModeGlobal;

bool IsMode(cudaStreamCaptureMode mode) {
  return static_cast<unsigned>(mode) <= cudaStreamCaptureModeRelaxed;
}

template <typename Predicate>
cudaError_t InvalidateIf(const Predicate& conflicts) {
  cudaError_t status = cudaSuccess;
  for (const auto& capture : Global<Captures>().active) {
    if (conflicts(*capture)) status = capture->Invalidate(cudaErrorStreamCaptureUnsupported);
  }
  return status;
}

cudaError_t Verdict(const Capture& capture) {
  if (capture.mode != cudaStreamCaptureModeRelaxed &&
      capture.thread != std::this_thread::get_id()) {
    return cudaErrorStreamCaptureWrongThread;
  }
  if (capture.invalidated) return cudaErrorStreamCaptureInvalidated;
  for (const Stream* stream : capture.streams) {
    if (!capture.streams[0]->captured.Covers(stream->captured)) {
      return cudaErrorStreamCaptureUnjoined;
    }
  }
  return cudaSuccess;
}

cudaError_t End(Stream& stream, cudaGraph_t* handle) {
  if (handle != nullptr) *handle = nullptr;
  const std::shared_ptr<Capture> capture = stream.capture;
  if (!capture) return cudaErrorIllegalState;
  if (capture->streams[0] != &stream) return capture->Invalidate(cudaErrorStreamCaptureUnmatched);
  const cudaError_t status = Verdict(*capture);
  capture->ended = true;
  for (Stream* member : std::exchange(capture->streams, {})) member->capture.reset();
  std::erase(Global<Captures>().active, capture);
  // Events keep the capture alive, and must not keep its work alive with it.
  Graph graph = std::exchange(capture->graph, {});
  if (status == cudaSuccess && handle != nullptr) *handle = AddGraph(std::move(graph));
  return status;
}

cudaError_t Status(const Stream& stream, cudaStreamCaptureStatus* status) {
  if (status == nullptr) return cudaErrorInvalidValue;
  if (stream.legacy && BlockingCapture(stream.device) != nullptr) {
    return cudaErrorStreamCaptureImplicit;
  }
  *status = !stream.capture               ? cudaStreamCaptureStatusNone
            : stream.capture->invalidated ? cudaStreamCaptureStatusInvalidated
                                          : cudaStreamCaptureStatusActive;
  return cudaSuccess;
}

}  // namespace

void Capture::Admit(Stream& stream) {
  Enter("joinCapture");
  stream.capture = shared_from_this();
  stream.branch = graph.branches++;
  stream.captured = {};
  streams.push_back(&stream);
}

void Capture::Add(Stream& stream, WorkPtr work) {
  graph.nodes.push_back({std::move(work), stream.branch, stream.captured});
  stream.captured.Raise(stream.branch, stream.captured[stream.branch] + 1);
}

cudaError_t CheckUnsafeCall() {
  if (thread_mode == cudaStreamCaptureModeRelaxed) return cudaSuccess;
  return InvalidateIf([](const Capture& capture) {
    if (capture.thread == std::this_thread::get_id()) {
      return capture.mode != cudaStreamCaptureModeRelaxed;
    }
    return capture.mode == cudaStreamCaptureModeGlobal &&
           thread_mode == cudaStreamCaptureModeGlobal;
  });
}

cudaError_t CheckDeviceNotCapturing(int device) {
  return InvalidateIf([&](const Capture& capture) {
    return std::ranges::count(capture.streams, device, &Stream::device) != 0;
  });
}

Capture* BlockingCapture(int device) {
  for (const auto& capture : Global<Captures>().active) {
    for (const Stream* stream : capture->streams) {
      if (stream->blocking && stream->device == device) return capture.get();
    }
  }
  return nullptr;
}

extern "C" {

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode mode) {
  return Api(__func__, [&] {
    Stream& stream = StreamAt(handle);
    if (!IsMode(mode)) return cudaErrorInvalidValue;
    if (stream.legacy) return cudaErrorStreamCaptureUnsupported;
    if (stream.capture) return cudaErrorIllegalState;
    Capture& capture = *Global<Captures>().active.emplace_back(std::make_shared<Capture>());
    capture.id = ++Global<Captures>().begun;
    capture.mode = mode;
    capture.thread = std::this_thread::get_id();
    capture.Admit(stream);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t* graph) {
  const std::lock_guard lock(Mutex());
  // A capture ends even when ending it fails, so an injected failure must end it too.
  const std::optional<int> injected = Enter(__func__);
  if (const cudaError_t status = Initialize()) return Remember(status);
  Stream& stream = StreamAt(handle);
  if (injected && stream.capture) stream.capture->invalidated = true;
  const cudaError_t status = End(stream, graph);
  return Remember(injected ? static_cast<cudaError_t>(*injected) : status);
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus* status) {
  return Api(__func__, [&] { return Status(StreamAt(handle), status); });
}

cudaError_t cudaStreamGetCaptureInfo(cudaStream_t handle, cudaStreamCaptureStatus* status,
                                     unsigned long long* id, cudaGraph_t* graph,
                                     const cudaGraphNode_t** dependencies,
                                     const cudaGraphEdgeData** edges, size_t* dependency_count) {
  return Api(__func__, [&] {
    if (graph != nullptr || dependencies != nullptr || edges != nullptr ||
        dependency_count != nullptr) {
      Violation("only the status and id of a capture in progress are emulated");
    }
    const Stream& stream = StreamAt(handle);
    if (id != nullptr && stream.capture) *id = stream.capture->id;
    return Status(stream, status);
  });
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  return Api(__func__, [&] {
    if (mode == nullptr || !IsMode(*mode)) return cudaErrorInvalidValue;
    std::swap(*mode, thread_mode);
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulator::runtime
