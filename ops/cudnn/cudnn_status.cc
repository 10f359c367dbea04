#include "ops/cudnn/cudnn_status.h"

#include <cudnn.h>

#include <array>

#include "base/error.h"

namespace shakedown::cuda {
namespace {

ErrorType ClassOf(int status) {
  switch (status) {
    case CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED:
    case CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED:
      return ErrorType::kResourceExhausted;
    case CUDNN_STATUS_NOT_INITIALIZED:
    case CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH:
    case CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED:
    case CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER:
    case CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART:
    case CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING:
    case CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE:
      return ErrorType::kUnavailable;
    default:
      return ErrorType::kExternal;
  }
}

std::string LastMessage() {
  std::array<char, 2048> message{};
  cudnnGetLastErrorString(message.data(), message.size() - 1);
  return message.data();
}

}  // namespace

void CheckCudnn(int status, std::string_view doing, std::string_view message) {
  if (status == CUDNN_STATUS_SUCCESS) return;
  const std::string detail = message.empty() ? LastMessage() : std::string(message);
  Fail(ClassOf(status), "cuDNN failed while {}: {}{}{}", doing,
       cudnnGetErrorString(static_cast<cudnnStatus_t>(status)), detail.empty() ? "" : ": ", detail);
}

bool CudnnSupports(int status, std::string_view doing, std::string_view message) {
  // A broken installation is in this category too, and must not pass for a shape with no engine.
  if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED &&
      ClassOf(status) != ErrorType::kUnavailable) {
    return false;
  }
  CheckCudnn(status, doing, message);
  return true;
}

}  // namespace shakedown::cuda
