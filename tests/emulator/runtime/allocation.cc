// The entry points that allocate and free.

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/memory.h"

namespace emulator::runtime {
namespace {

cudaError_t New(void** data, size_t bytes, int device) {
  if (data == nullptr) return cudaErrorInvalidValue;
  if (const cudaError_t status = CheckUnsafeCall()) return status;
  *data = nullptr;
  if (bytes == 0) return cudaSuccess;
  if (device != kAnyDevice && bytes > DeviceAt(device).free_bytes) return cudaErrorMemoryAllocation;
  *data = Allocate(bytes, device);
  if (*data == nullptr) return cudaErrorMemoryAllocation;
  if (device != kAnyDevice) DeviceAt(device).free_bytes -= bytes;
  return cudaSuccess;
}

cudaError_t Delete(void* data, MemoryKind kind) {
  if (const cudaError_t status = CheckUnsafeCall()) return status;
  if (data == nullptr) return cudaSuccess;
  const Allocation* allocation = FindAllocation(data, 1);
  if (allocation == nullptr || allocation->data != data || KindOf(data) != kind) {
    return cudaErrorInvalidValue;
  }
  Device& device = DeviceAt(kind == MemoryKind::kDevice ? allocation->device : CurrentDevice());
  Wait(device.submitted);
  if (kind == MemoryKind::kDevice) device.free_bytes += allocation->bytes;
  Release(*allocation);
  return cudaSuccess;
}

}  // namespace

extern "C" {

cudaError_t cudaMalloc(void** data, size_t bytes) {
  return Api(__func__, std::to_string(bytes), [&] { return New(data, bytes, CurrentDevice()); });
}

cudaError_t cudaMallocHost(void** data, size_t bytes) {
  return Api(__func__, std::to_string(bytes), [&] { return New(data, bytes, kAnyDevice); });
}

cudaError_t cudaHostAlloc(void** data, size_t bytes, unsigned flags) {
  return Api(__func__, std::to_string(bytes), [&] {
    constexpr unsigned kKnown =
        cudaHostAllocPortable | cudaHostAllocMapped | cudaHostAllocWriteCombined;
    return (flags & ~kKnown) != 0 ? cudaErrorInvalidValue : New(data, bytes, kAnyDevice);
  });
}

cudaError_t cudaHostGetDevicePointer(void** device, void* host, unsigned flags) {
  return Api(__func__, [&] {
    if (device == nullptr || flags != 0 || KindOf(host) != MemoryKind::kPinned) {
      return cudaErrorInvalidValue;
    }
    *device = host;
    return cudaSuccess;
  });
}

cudaError_t cudaFree(void* data) {
  return Api(__func__, [&] { return Delete(data, MemoryKind::kDevice); });
}

cudaError_t cudaFreeHost(void* data) {
  return Api(__func__, [&] { return Delete(data, MemoryKind::kPinned); });
}

}  // extern "C"
}  // namespace emulator::runtime
