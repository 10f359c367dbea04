#include "runtime/cuda/status.h"

#include "base/error.h"

namespace shakedown::cuda {
namespace {

ErrorType ClassOf(cudaError_t status) {
  switch (status) {
    case cudaErrorMemoryAllocation:
      return ErrorType::kResourceExhausted;
    case cudaErrorInitializationError:
    case cudaErrorStubLibrary:
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorDevicesUnavailable:
    case cudaErrorNoDevice:
    case cudaErrorInvalidDevice:
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorUnsupportedPtxVersion:
    case cudaErrorECCUncorrectable:
    case cudaErrorNvlinkUncorrectable:
    case cudaErrorSystemNotReady:
    case cudaErrorSystemDriverMismatch:
    case cudaErrorCompatNotSupportedOnDevice:
      return ErrorType::kUnavailable;
    case cudaErrorLaunchTimeout:
      return ErrorType::kExecutionTimeout;
    // A kernel has crashed, and the context is lost.
    case cudaErrorIllegalAddress:
    case cudaErrorAssert:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalInstruction:
    case cudaErrorMisalignedAddress:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
      return ErrorType::kFatal;
    default:
      return ErrorType::kExternal;
  }
}

}  // namespace

void Check(cudaError_t status, std::string_view doing) {
  if (status == cudaSuccess) return;
  // Libraries read the last error, and would take this one for their own.
  static_cast<void>(cudaGetLastError());
  Fail(ClassOf(status), "CUDA failed while {}: {} ({})", doing, cudaGetErrorString(status),
       cudaGetErrorName(status));
}

Event MakeEvent(bool timed) {
  cudaEvent_t event = nullptr;
  Check(cudaEventCreateWithFlags(&event, timed ? cudaEventDefault : cudaEventDisableTiming),
        "creating an event");
  return Event(event);
}

double SecondsBetween(const Event& first, const Event& second) {
  float milliseconds = 0;
  Check(cudaEventElapsedTime(&milliseconds, first.get(), second.get()), "reading a timer");
  return milliseconds / 1e3;
}

}  // namespace shakedown::cuda
