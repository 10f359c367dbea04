#include "tests/emulator/runtime/devices.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <sstream>
#include <vector>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/kernel_interface.h"

namespace emulator::runtime {
namespace {

constexpr size_t kContextBytes = size_t{300} << 20;

size_t NumberSetting(const char* name, size_t fallback) {
  const char* text = std::getenv(name);
  if (text == nullptr || *text == '\0') return fallback;
  char* end = nullptr;
  const size_t value = std::strtoull(text, &end, 10);
  if (*end != '\0') Violation(std::string(name) + " is not a number");
  return value;
}

std::vector<int> VisibleDevices() {
  const int installed = static_cast<int>(NumberSetting("EMULATOR_DEVICES", 2));
  std::vector<int> visible;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (list == nullptr) {
    visible.resize(installed);
    std::iota(visible.begin(), visible.end(), 0);
    return visible;
  }
  std::istringstream items(list);
  for (std::string item; std::getline(items, item, ',');) {
    int index = 0;
    // An invalid index hides those after it.
    if (!(std::istringstream(item) >> index) || index < 0 || index >= installed) break;
    if (std::ranges::count(visible, index) != 0) return {};
    visible.push_back(index);
  }
  return visible;
}

// As on a real machine, the environment is read once, at the first call.
struct Machine {
  Machine() {
    const size_t total = NumberSetting("EMULATOR_MEMORY", size_t{8} << 30);
    for (const int physical : VisibleDevices()) {
      devices.push_back({physical, total, total - std::min(total, kContextBytes)});
    }
  }

  std::vector<Device> devices;
};

thread_local int current_device = 0;

int DeviceCount() { return static_cast<int>(Global<Machine>().devices.size()); }
bool Exists(int ordinal) { return ordinal >= 0 && ordinal < DeviceCount(); }

cudaDeviceProp Properties(const Device& device) {
  cudaDeviceProp properties{};
  std::strcpy(properties.name, "Emulated GPU");
  properties.uuid.bytes[0] = static_cast<char>(device.physical + 1);
  properties.pciBusID = device.physical + 1;
  properties.major = 9;
  properties.minor = 0;
  properties.multiProcessorCount = 4;  // Keeps grids that are sized from it small.
  properties.totalGlobalMem = device.total_bytes;
  properties.totalConstMem = 64 << 10;
  properties.l2CacheSize = 50 << 20;
  properties.memoryBusWidth = 5120;
  properties.warpSize = kWarpSize;
  properties.maxThreadsPerBlock = kMaxThreadsPerBlock;
  properties.maxThreadsPerMultiProcessor = 2048;
  properties.maxBlocksPerMultiProcessor = 32;
  std::ranges::copy(kMaxBlock, properties.maxThreadsDim);
  std::ranges::copy(kMaxGrid, properties.maxGridSize);
  properties.regsPerBlock = properties.regsPerMultiprocessor = 64 << 10;
  properties.sharedMemPerBlock = kDefaultSharedBytes;
  properties.sharedMemPerBlockOptin = kMaxSharedBytes;
  properties.sharedMemPerMultiprocessor = 228 << 10;
  properties.asyncEngineCount = 3;
  properties.unifiedAddressing = properties.canMapHostMemory = 1;
  properties.concurrentKernels = properties.streamPrioritiesSupported = 1;
  return properties;
}

std::optional<int> Attribute(const cudaDeviceProp& device, cudaDeviceAttr attribute) {
  const std::map<cudaDeviceAttr, size_t> values = {
      {cudaDevAttrComputeCapabilityMajor, device.major},
      {cudaDevAttrComputeCapabilityMinor, device.minor},
      {cudaDevAttrMultiProcessorCount, device.multiProcessorCount},
      {cudaDevAttrPciBusId, device.pciBusID},
      {cudaDevAttrL2CacheSize, device.l2CacheSize},
      {cudaDevAttrGlobalMemoryBusWidth, device.memoryBusWidth},
      {cudaDevAttrClockRate, 1980000},
      {cudaDevAttrMemoryClockRate, 2619000},
      {cudaDevAttrWarpSize, device.warpSize},
      {cudaDevAttrMaxThreadsPerBlock, device.maxThreadsPerBlock},
      {cudaDevAttrMaxThreadsPerMultiProcessor, device.maxThreadsPerMultiProcessor},
      {cudaDevAttrMaxBlocksPerMultiprocessor, device.maxBlocksPerMultiProcessor},
      {cudaDevAttrMaxBlockDimX, device.maxThreadsDim[0]},
      {cudaDevAttrMaxBlockDimY, device.maxThreadsDim[1]},
      {cudaDevAttrMaxBlockDimZ, device.maxThreadsDim[2]},
      {cudaDevAttrMaxGridDimX, device.maxGridSize[0]},
      {cudaDevAttrMaxGridDimY, device.maxGridSize[1]},
      {cudaDevAttrMaxGridDimZ, device.maxGridSize[2]},
      {cudaDevAttrMaxRegistersPerBlock, device.regsPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlock, device.sharedMemPerBlock},
      {cudaDevAttrMaxSharedMemoryPerBlockOptin, device.sharedMemPerBlockOptin},
      {cudaDevAttrMaxSharedMemoryPerMultiprocessor, device.sharedMemPerMultiprocessor},
      {cudaDevAttrAsyncEngineCount, device.asyncEngineCount},
      {cudaDevAttrUnifiedAddressing, device.unifiedAddressing},
      {cudaDevAttrCanMapHostMemory, device.canMapHostMemory},
      {cudaDevAttrConcurrentKernels, device.concurrentKernels},
      {cudaDevAttrStreamPrioritiesSupported, device.streamPrioritiesSupported},
      {cudaDevAttrComputeMode, cudaComputeModeDefault},
  };
  const auto found = values.find(attribute);
  if (found == values.end()) return std::nullopt;
  return static_cast<int>(found->second);
}

// Needs no device, unlike other calls.
cudaError_t Version(const char* function, int* version) {
  if (const auto status = Enter(function)) return Remember(static_cast<cudaError_t>(*status));
  if (version == nullptr) return Remember(cudaErrorInvalidValue);
  *version = CUDART_VERSION;
  return cudaSuccess;
}

}  // namespace

cudaError_t Initialize() { return DeviceCount() == 0 ? cudaErrorNoDevice : cudaSuccess; }
int CurrentDevice() { return current_device; }

Device& DeviceAt(int ordinal) {
  if (!Exists(ordinal)) Violation("no device is visible");
  return Global<Machine>().devices[ordinal];
}

extern "C" {

cudaError_t cudaDriverGetVersion(int* version) { return Version(__func__, version); }
cudaError_t cudaRuntimeGetVersion(int* version) { return Version(__func__, version); }

cudaError_t cudaGetDeviceCount(int* count) {
  return Api(__func__, [&] {
    if (count == nullptr) return cudaErrorInvalidValue;
    *count = DeviceCount();
    return cudaSuccess;
  });
}

cudaError_t cudaSetDevice(int device) {
  return Api(__func__, std::to_string(device), [&] {
    if (!Exists(device)) return cudaErrorInvalidDevice;
    current_device = device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDevice(int* device) {
  return Api(__func__, [&] {
    if (device == nullptr) return cudaErrorInvalidValue;
    *device = current_device;
    return cudaSuccess;
  });
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int device) {
  return Api(__func__, [&] {
    if (properties == nullptr) return cudaErrorInvalidValue;
    if (!Exists(device)) return cudaErrorInvalidDevice;
    *properties = Properties(DeviceAt(device));
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr attribute, int device) {
  return Api(__func__, [&] {
    if (value == nullptr) return cudaErrorInvalidValue;
    if (!Exists(device)) return cudaErrorInvalidDevice;
    const std::optional<int> known = Attribute(Properties(DeviceAt(device)), attribute);
    if (!known) Violation("device attribute " + std::to_string(attribute) + " is not emulated");
    *value = *known;
    return cudaSuccess;
  });
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) {
  return Api(__func__, [&] {
    if (least != nullptr) *least = 0;
    if (greatest != nullptr) *greatest = -5;
    return cudaSuccess;
  });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return Api(__func__, [&] {
    if (free != nullptr) *free = DeviceAt(current_device).free_bytes;
    if (total != nullptr) *total = DeviceAt(current_device).total_bytes;
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulator::runtime

int emulator::PhysicalDevice() { return runtime::DeviceAt(runtime::CurrentDevice()).physical; }
