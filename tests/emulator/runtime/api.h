#pragma once

// What all entry points share.

#include <cuda_runtime_api.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <string>
#include <utility>

#include "tests/emulator/device_work.h"

namespace emulator::runtime {

// Guards all state. Work runs under it, and may call back in.
std::recursive_mutex& Mutex();

// The one instance of T. It is never destroyed, as programs call the runtime while they exit.
template <typename T>
T& Global() {
  static T* const instance = new T;
  return *instance;
}

// Keeps a failure for cudaGetLastError.
cudaError_t Remember(cudaError_t status);

// cudaErrorNoDevice if none is visible.
cudaError_t Initialize();

template <typename Body>
cudaError_t Api(const char* function, const std::string& detail, const Body& body) {
  const std::lock_guard lock(Mutex());
  if (const auto status = Enter(function, detail)) {
    return Remember(static_cast<cudaError_t>(*status));
  }
  const cudaError_t status = Initialize();
  return Remember(status == cudaSuccess ? body() : status);
}

template <typename Body>
cudaError_t Api(const char* function, const Body& body) {
  return Api(function, "", body);
}

// Handles are never reused, so the use of a destroyed one is always noticed.
template <typename Handle, typename Object>
class Handles {
 public:
  Handle Add(Object object) {
    const auto handle = reinterpret_cast<Handle>(next_ += 16);  // NOLINT(performance-no-int-to-ptr)
    objects_.emplace(handle, std::move(object));
    return handle;
  }

  Object& At(Handle handle) {
    const auto found = objects_.find(handle);
    if (found == objects_.end()) {
      Violation(std::string("use of ") + Object::kKind + " that is destroyed or was never created");
    }
    return found->second;
  }

  // The object outlives its entry, because destroying work may call back in.
  void Remove(Handle handle) { const auto removed = objects_.extract(handle); }

  auto begin() { return objects_.begin(); }
  auto end() { return objects_.end(); }

 private:
  std::map<Handle, Object> objects_;
  uintptr_t next_ = 0;
};

}  // namespace emulator::runtime
