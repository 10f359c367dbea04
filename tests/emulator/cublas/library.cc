// The handle, the version and the names of statuses.

#include <mutex>

#include "tests/emulator/cublas/objects.h"
#include "tests/emulator/device_work.h"

namespace emulator::cublas {
namespace {

struct HandleRegistry {
  std::mutex mutex;
  std::map<cublasLtHandle_t, int> devices;
};

HandleRegistry& Handles() {
  static auto* const registry = new HandleRegistry;
  return *registry;
}

struct StatusText {
  cublasStatus_t status;
  const char* name;
  const char* meaning;
};

constexpr StatusText kStatusTexts[] = {
    {CUBLAS_STATUS_SUCCESS, "CUBLAS_STATUS_SUCCESS", "success"},
    {CUBLAS_STATUS_NOT_INITIALIZED, "CUBLAS_STATUS_NOT_INITIALIZED", "no handle"},
    {CUBLAS_STATUS_ALLOC_FAILED, "CUBLAS_STATUS_ALLOC_FAILED", "an allocation failed"},
    {CUBLAS_STATUS_INVALID_VALUE, "CUBLAS_STATUS_INVALID_VALUE", "an argument is invalid"},
    {CUBLAS_STATUS_ARCH_MISMATCH, "CUBLAS_STATUS_ARCH_MISMATCH", "the GPU lacks a feature"},
    {CUBLAS_STATUS_MAPPING_ERROR, "CUBLAS_STATUS_MAPPING_ERROR", "a memory access failed"},
    {CUBLAS_STATUS_EXECUTION_FAILED, "CUBLAS_STATUS_EXECUTION_FAILED", "a launch failed"},
    {CUBLAS_STATUS_INTERNAL_ERROR, "CUBLAS_STATUS_INTERNAL_ERROR", "an internal error"},
    {CUBLAS_STATUS_NOT_SUPPORTED, "CUBLAS_STATUS_NOT_SUPPORTED", "not supported"},
    {CUBLAS_STATUS_LICENSE_ERROR, "CUBLAS_STATUS_LICENSE_ERROR", "no licence"}};

StatusText TextOf(cublasStatus_t status) {
  for (const StatusText& text : kStatusTexts) {
    if (text.status == status) return text;
  }
  return {status, "unrecognized status", "unrecognized status"};
}

}  // namespace

std::optional<cublasStatus_t> Injected(const char* function) {
  if (const auto status = Enter(function)) return static_cast<cublasStatus_t>(*status);
  return std::nullopt;
}

bool IsInitialized(cublasLtHandle_t handle) {
  if (handle == nullptr) return false;
  const int device = PhysicalDevice();
  const std::lock_guard lock(Handles().mutex);
  const auto found = Handles().devices.find(handle);
  if (found == Handles().devices.end())
    Violation("a cuBLASLt handle is used after it is destroyed");
  if (found->second != device) Violation("a cuBLASLt handle is used on another GPU than its own");
  return true;
}

extern "C" {

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) {
  if (const auto status = Injected(__func__)) return *status;
  if (handle == nullptr) return CUBLAS_STATUS_INVALID_VALUE;
  // A real handle owns device memory too, which is why none can be made during a capture.
  void* memory = nullptr;
  if (const cudaError_t error = cudaMalloc(&memory, 1); error != cudaSuccess) {
    return error == cudaErrorMemoryAllocation ? CUBLAS_STATUS_ALLOC_FAILED
                                              : CUBLAS_STATUS_NOT_INITIALIZED;
  }
  *handle = static_cast<cublasLtHandle_t>(memory);
  const int device = PhysicalDevice();
  const std::lock_guard lock(Handles().mutex);
  Handles().devices[*handle] = device;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) {
  if (const auto status = Injected(__func__)) return *status;
  if (handle == nullptr) return CUBLAS_STATUS_NOT_INITIALIZED;
  {
    const std::lock_guard lock(Handles().mutex);
    if (Handles().devices.erase(handle) == 0) Violation("a cuBLASLt handle is destroyed twice");
  }
  // This waits for the device, as the manual says that cublasLtDestroy does.
  return cudaFree(handle) == cudaSuccess ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_INTERNAL_ERROR;
}

size_t cublasLtGetVersion() {
  Enter(__func__);
  return CUBLAS_VERSION;
}

const char* cublasLtGetStatusName(cublasStatus_t status) {
  Enter(__func__);
  return TextOf(status).name;
}

const char* cublasLtGetStatusString(cublasStatus_t status) {
  Enter(__func__);
  return TextOf(status).meaning;
}

}  // extern "C"

}  // namespace emulator::cublas
