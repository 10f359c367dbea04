#include "tests/emulator/runtime/streams.h"

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"

namespace emulator::runtime {
namespace {

struct Streams {
  Handles<cudaStream_t, Stream> created;
  std::map<int, Stream> legacy;  // By device.
};

Stream& LegacyStream(int device) {
  const auto [at, added] = Global<Streams>().legacy.try_emplace(device);
  if (added) at->second = {.device = device, .queue = NewQueue(), .legacy = true};
  return at->second;
}

cudaError_t Create(cudaStream_t* handle, unsigned flags) {
  if (handle == nullptr || flags > cudaStreamNonBlocking) return cudaErrorInvalidValue;
  *handle = Global<Streams>().created.Add(
      {.device = CurrentDevice(), .queue = NewQueue(), .blocking = flags == cudaStreamDefault});
  return cudaSuccess;
}

cudaError_t CheckWaitable(Stream& stream) {
  if (const cudaError_t status = CheckUsable(stream)) return status;
  if (stream.capture) return stream.capture->Invalidate(cudaErrorStreamCaptureUnsupported);
  return CheckUnsafeCall();
}

}  // namespace

Stream& StreamAt(cudaStream_t handle) {
  if (handle == nullptr || handle == cudaStreamLegacy) return LegacyStream(CurrentDevice());
  if (handle == cudaStreamPerThread) Violation("the per-thread default stream is not emulated");
  return Global<Streams>().created.At(handle);
}

cudaError_t CheckUsable(Stream& stream) {
  if (stream.capture && stream.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  Capture* capture = stream.legacy ? BlockingCapture(stream.device) : nullptr;
  return capture == nullptr ? cudaSuccess : capture->Invalidate(cudaErrorStreamCaptureImplicit);
}

Clock& Position(Stream& stream) {
  if (stream.blocking) stream.clock.Join(LegacyStream(stream.device).clock);
  if (stream.legacy) {
    for (const auto& [handle, other] : Global<Streams>().created) {
      if (other.blocking && other.device == stream.device) stream.clock.Join(other.clock);
    }
  }
  return stream.clock;
}

cudaError_t AddWork(Stream& stream, WorkPtr work) {
  if (const cudaError_t status = CheckUsable(stream)) return status;
  if (stream.capture) {
    stream.capture->Add(stream, std::move(work));
  } else {
    Submit(stream.queue, Position(stream), std::move(work));
    DeviceAt(stream.device).submitted.Join(stream.clock);
  }
  return cudaSuccess;
}

cudaError_t Query(const Clock& clock, bool& queried) {
  if (!Finished(clock) && !std::exchange(queried, true)) return cudaErrorNotReady;
  if (!Poll(clock)) return cudaErrorNotReady;
  queried = false;
  return cudaSuccess;
}

extern "C" {

cudaError_t cudaStreamCreate(cudaStream_t* handle) {
  return Api(__func__, [&] { return Create(handle, cudaStreamDefault); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* handle, unsigned flags) {
  return Api(__func__, [&] { return Create(handle, flags); });
}

cudaError_t cudaStreamCreateWithPriority(cudaStream_t* handle, unsigned flags, int priority) {
  return Api(__func__, std::to_string(priority), [&] { return Create(handle, flags); });
}

cudaError_t cudaStreamDestroy(cudaStream_t handle) {
  return Api(__func__, [&] {
    Stream& stream = StreamAt(handle);
    if (stream.legacy) return cudaErrorInvalidResourceHandle;
    if (stream.capture) Violation("a stream is destroyed while it is capturing");
    if (stream.blocking) LegacyStream(stream.device).clock.Join(stream.clock);
    ReleaseQueue(stream.queue);
    Global<Streams>().created.Remove(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamSynchronize(cudaStream_t handle) {
  return Api(__func__, [&] {
    Stream& stream = StreamAt(handle);
    if (const cudaError_t status = CheckWaitable(stream)) return status;
    Wait(stream.legacy ? Position(stream) : stream.clock);
    return cudaSuccess;
  });
}

cudaError_t cudaStreamQuery(cudaStream_t handle) {
  return Api(__func__, [&] {
    Stream& stream = StreamAt(handle);
    if (const cudaError_t status = CheckWaitable(stream)) return status;
    return Query(stream.legacy ? Position(stream) : stream.clock, stream.queried);
  });
}

cudaError_t cudaDeviceSynchronize() {
  return Api(__func__, [&] {
    if (const cudaError_t status = CheckDeviceNotCapturing(CurrentDevice())) return status;
    Wait(DeviceAt(CurrentDevice()).submitted);
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulator::runtime

namespace emulator {

cudaError_t Enqueue(cudaStream_t stream, std::string name, std::function<bool()> work) {
  const std::lock_guard lock(runtime::Mutex());
  if (const cudaError_t status = runtime::Initialize()) return status;
  runtime::Stream& target = runtime::StreamAt(stream);
  if (target.device != runtime::CurrentDevice()) return cudaErrorInvalidResourceHandle;
  return AddWork(target, runtime::MakeWork(std::move(name), target.device, std::move(work)));
}

bool IsCapturing(cudaStream_t stream) {
  const std::lock_guard lock(runtime::Mutex());
  return runtime::StreamAt(stream).capture != nullptr;
}

}  // namespace emulator
