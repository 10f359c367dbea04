#include <chrono>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/streams.h"

namespace emulator::runtime {
namespace {

using std::chrono::steady_clock;

// An event's latest record.
struct Mark {
  Clock clock;  // The capture's, if there is one.
  std::shared_ptr<Capture> capture;
  std::shared_ptr<steady_clock::time_point> time;
  bool exists = false;
  bool queried = false;
};

struct Event {
  static constexpr const char* kKind = "an event";

  int device;
  bool timed;
  Mark mark;
};

Handles<cudaEvent_t, Event>& Events() { return Global<Handles<cudaEvent_t, Event>>(); }

cudaError_t Create(cudaEvent_t* handle, unsigned flags) {
  if (handle == nullptr || (flags & ~(cudaEventBlockingSync | cudaEventDisableTiming)) != 0) {
    return cudaErrorInvalidValue;
  }
  *handle = Events().Add({CurrentDevice(), (flags & cudaEventDisableTiming) == 0});
  return cudaSuccess;
}

cudaError_t Record(Event& event, Stream& stream) {
  if (event.device != stream.device) return cudaErrorInvalidResourceHandle;
  if (const cudaError_t status = CheckUsable(stream)) return status;
  if (stream.capture) {
    event.mark = {.clock = stream.captured, .capture = stream.capture, .exists = true};
    return cudaSuccess;
  }
  // Even an untimed record is work, so that the event is not complete until the host asks.
  const auto time = std::make_shared<steady_clock::time_point>();
  const cudaError_t status = AddWork(stream, MakeWork("event", kAnyDevice, [time] {
                                       *time = steady_clock::now();
                                       return true;
                                     }));
  event.mark = {.clock = stream.clock, .time = time, .exists = true};
  return status;
}

cudaError_t WaitInCapture(Stream& stream, const Mark& mark) {
  if (!mark.capture) return stream.capture->Invalidate(cudaErrorStreamCaptureIsolation);
  if (mark.capture->ended) {
    return stream.capture ? stream.capture->Invalidate(cudaErrorStreamCaptureIsolation)
                          : cudaErrorCapturedEvent;
  }
  if (mark.capture->invalidated) return cudaErrorStreamCaptureInvalidated;
  if (stream.legacy) return mark.capture->Invalidate(cudaErrorStreamCaptureImplicit);
  if (!stream.capture) mark.capture->Admit(stream);
  if (stream.capture != mark.capture) {
    return mark.capture->Invalidate(stream.capture->Invalidate(cudaErrorStreamCaptureMerge));
  }
  stream.captured.Join(mark.clock);
  return cudaSuccess;
}

cudaError_t CheckNotCaptured(const Mark& mark) {
  return mark.capture ? mark.capture->Invalidate(cudaErrorCapturedEvent) : cudaSuccess;
}

cudaError_t CheckWaitable(const Mark& mark) {
  if (const cudaError_t status = CheckNotCaptured(mark)) return status;
  return CheckUnsafeCall();
}

}  // namespace

extern "C" {

cudaError_t cudaEventCreate(cudaEvent_t* handle) {
  return Api(__func__, [&] { return Create(handle, cudaEventDefault); });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* handle, unsigned flags) {
  return Api(__func__, [&] { return Create(handle, flags); });
}

cudaError_t cudaEventDestroy(cudaEvent_t handle) {
  return Api(__func__, [&] {
    if (handle == nullptr) return cudaErrorInvalidResourceHandle;
    Events().At(handle);
    Events().Remove(handle);
    return cudaSuccess;
  });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return Api(__func__, [&] { return Record(Events().At(event), StreamAt(stream)); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t handle, cudaEvent_t event, unsigned flags) {
  return Api(__func__, [&] {
    if (flags != cudaEventWaitDefault) Violation("external event waits are not emulated");
    Stream& stream = StreamAt(handle);
    const Mark& mark = Events().At(event).mark;
    if (const cudaError_t status = CheckUsable(stream)) return status;
    if (!mark.exists) return cudaSuccess;
    if (stream.capture || mark.capture) return WaitInCapture(stream, mark);
    stream.clock.Join(mark.clock);
    return cudaSuccess;
  });
}

cudaError_t cudaEventQuery(cudaEvent_t event) {
  return Api(__func__, [&] {
    Mark& mark = Events().At(event).mark;
    if (const cudaError_t status = CheckWaitable(mark)) return status;
    return Query(mark.clock, mark.queried);
  });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return Api(__func__, [&] {
    const Mark& mark = Events().At(event).mark;
    if (const cudaError_t status = CheckWaitable(mark)) return status;
    Wait(mark.clock);
    return cudaSuccess;
  });
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  return Api(__func__, [&] {
    if (milliseconds == nullptr) return cudaErrorInvalidValue;
    const Event& first = Events().At(start);
    const Event& last = Events().At(end);
    for (const Event* event : {&first, &last}) {
      if (const cudaError_t status = CheckNotCaptured(event->mark)) return status;
      if (!event->timed || !event->mark.exists) return cudaErrorInvalidResourceHandle;
    }
    if (first.device != last.device) return cudaErrorInvalidResourceHandle;
    if (!Finished(first.mark.clock) || !Finished(last.mark.clock)) return cudaErrorNotReady;
    const std::chrono::duration<float, std::milli> elapsed = *last.mark.time - *first.mark.time;
    *milliseconds = elapsed.count();
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulator::runtime
