// Copies and fills. They block the host only where "API synchronization behavior" in
// cuda_runtime_api.h says so.

#include <cstring>
#include <vector>

#include "tests/emulator/runtime/api.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/memory.h"
#include "tests/emulator/runtime/streams.h"

namespace emulator::runtime {
namespace {

bool OnDevice(const void* data) { return KindOf(data) == MemoryKind::kDevice; }
bool Pageable(const void* data) { return KindOf(data) == MemoryKind::kPageable; }

bool InBounds(const void* data, size_t bytes) {
  return Pageable(data) ? data != nullptr : FindAllocation(data, bytes) != nullptr;
}

struct Copy {
  void* to;
  const void* from;
  size_t bytes;

  cudaMemcpyKind Direction() const {
    if (OnDevice(from)) return OnDevice(to) ? cudaMemcpyDeviceToDevice : cudaMemcpyDeviceToHost;
    return OnDevice(to) ? cudaMemcpyHostToDevice : cudaMemcpyHostToHost;
  }

  std::string Describe() const {
    return std::string(OnDevice(from) ? "device" : "host") + " to " +
           (OnDevice(to) ? "device " : "host ") + std::to_string(bytes);
  }

  cudaError_t Check(cudaMemcpyKind kind) const {
    if (static_cast<unsigned>(kind) > cudaMemcpyDefault) return cudaErrorInvalidMemcpyDirection;
    if (!InBounds(to, bytes) || !InBounds(from, bytes)) return cudaErrorInvalidValue;
    if (kind != cudaMemcpyDefault && kind != Direction()) {
      Violation("the direction given does not match a copy from " + Describe());
    }
    const auto target = reinterpret_cast<uintptr_t>(to);
    const auto source = reinterpret_cast<uintptr_t>(from);
    if (target < source + bytes && source < target + bytes) Violation("a copy overlaps itself");
    return cudaSuccess;
  }

  bool operator()() const {
    if (!Pageable(from)) Reads(from, bytes);
    if (!Pageable(to)) Writes(to, bytes);
    std::memcpy(to, from, bytes);
    return true;
  }
};

cudaError_t SubmitCopy(Stream& stream, const Copy& copy) {
  std::function<bool()> run = copy;
  // Pageable memory is staged during the call, but a graph reads it afresh at each launch.
  if (Pageable(copy.from) && OnDevice(copy.to) && !stream.capture) {
    const char* from = static_cast<const char*>(copy.from);
    run = [to = copy.to, staged = std::vector<char>(from, from + copy.bytes)] {
      return Copy{to, staged.data(), staged.size()}();
    };
  }
  return AddWork(stream, MakeWork("memcpy " + copy.Describe(), kAnyDevice, std::move(run)));
}

cudaError_t SubmitFill(Stream& stream, void* data, int value, size_t bytes) {
  if (bytes == 0) return cudaSuccess;
  if (FindAllocation(data, bytes) == nullptr) return cudaErrorInvalidValue;
  return AddWork(stream, MakeWork("memset " + std::to_string(bytes), kAnyDevice, [=] {
                   Writes(data, bytes);
                   std::memset(data, value, bytes);
                   return true;
                 }));
}

cudaError_t CheckSynchronousCall(Stream& legacy) {
  if (const cudaError_t status = CheckUsable(legacy)) return status;
  return CheckUnsafeCall();
}

}  // namespace

extern "C" {

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t bytes, cudaMemcpyKind kind,
                            cudaStream_t handle) {
  const Copy copy{to, from, bytes};
  return Api(__func__, copy.Describe(), [&] {
    Stream& stream = StreamAt(handle);
    if (bytes == 0) return cudaSuccess;
    if (const cudaError_t status = copy.Check(kind)) return status;
    if (const cudaError_t status = SubmitCopy(stream, copy)) return status;
    const bool blocks = Pageable(to) || copy.Direction() == cudaMemcpyHostToHost;
    if (blocks && !stream.capture) Wait(stream.clock);
    return cudaSuccess;
  });
}

cudaError_t cudaMemcpy(void* to, const void* from, size_t bytes, cudaMemcpyKind kind) {
  const Copy copy{to, from, bytes};
  return Api(__func__, copy.Describe(), [&] {
    Stream& legacy = StreamAt(nullptr);
    if (const cudaError_t status = CheckSynchronousCall(legacy)) return status;
    if (bytes == 0) return cudaSuccess;
    if (const cudaError_t status = copy.Check(kind)) return status;
    if (Pageable(from)) Wait(Position(legacy));
    if (const cudaError_t status = SubmitCopy(legacy, copy)) return status;
    if (!OnDevice(to) || KindOf(from) == MemoryKind::kPinned) Wait(legacy.clock);
    return cudaSuccess;
  });
}

cudaError_t cudaMemsetAsync(void* data, int value, size_t bytes, cudaStream_t stream) {
  return Api(__func__, std::to_string(bytes),
             [&] { return SubmitFill(StreamAt(stream), data, value, bytes); });
}

cudaError_t cudaMemset(void* data, int value, size_t bytes) {
  return Api(__func__, std::to_string(bytes), [&] {
    Stream& legacy = StreamAt(nullptr);
    if (const cudaError_t status = CheckSynchronousCall(legacy)) return status;
    if (const cudaError_t status = SubmitFill(legacy, data, value, bytes)) return status;
    if (KindOf(data) == MemoryKind::kPinned) Wait(legacy.clock);
    return cudaSuccess;
  });
}

}  // extern "C"
}  // namespace emulator::runtime
