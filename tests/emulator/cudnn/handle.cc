#include "tests/emulator/cudnn/handle.h"

#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "tests/emulator/cudnn/refusal.h"
#include "tests/emulator/device_work.h"

namespace emulator::cudnn {
namespace {

struct HandleRegistry {
  std::mutex mutex;
  std::map<cudnnHandle_t, std::unique_ptr<Handle>> live;
};

// Never destroyed, so that static objects may destroy their handles at exit.
HandleRegistry& Handles() {
  static HandleRegistry& registry = *new HandleRegistry;
  return registry;
}

}  // namespace

cudnnHandle_t CreateHandle() {
  auto state = std::make_unique<Handle>(Handle{.device = PhysicalDevice()});
  const auto handle = reinterpret_cast<cudnnHandle_t>(state.get());
  const std::lock_guard lock(Handles().mutex);
  Handles().live.emplace(handle, std::move(state));
  return handle;
}

void DestroyHandle(cudnnHandle_t handle) {
  GetHandle(handle);
  const std::lock_guard lock(Handles().mutex);
  Handles().live.erase(handle);
}

Handle& GetHandle(cudnnHandle_t handle) {
  Require(handle != nullptr, CUDNN_STATUS_BAD_PARAM_NULL_POINTER, "the handle is null");
  const std::lock_guard lock(Handles().mutex);
  const auto found = Handles().live.find(handle);
  if (found == Handles().live.end()) Violation("a cuDNN handle that is not alive is used");
  return *found->second;
}

}  // namespace emulator::cudnn
