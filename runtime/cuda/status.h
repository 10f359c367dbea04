#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string_view>

namespace shakedown::cuda {

// Throws the Error of the status's class, unless it is success. `doing` completes "while ...".
void Check(cudaError_t status, std::string_view doing);

// A handle of one of the C libraries, which `Destroy` releases. Its status is dropped: by then the
// result is written, and a broken context fails every call.
template <auto Destroy>
struct Destroyer {
  template <typename T>
  void operator()(T* handle) const {
    static_cast<void>(Destroy(handle));
  }
};
template <typename Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

using Event = Owned<cudaEvent_t, cudaEventDestroy>;
Event MakeEvent(bool timed = false);
// Both must be complete.
double SecondsBetween(const Event& first, const Event& second);

}  // namespace shakedown::cuda
