#include "tests/emulator/nccl/communicator.h"

#include <chrono>
#include <thread>

namespace emulator::nccl {
namespace {

struct Entry {
  static constexpr const char* kKind = "a communicator";

  CommunicatorPtr communicator;
};

auto& Entries() { return runtime::Global<runtime::Handles<ncclComm_t, Entry>>(); }

}  // namespace

ncclComm_t Register(CommunicatorPtr communicator) {
  return Entries().Add({std::move(communicator)});
}

void Unregister(ncclComm_t handle) {
  Find(handle)->segment.reset();
  Find(handle)->pending = nullptr;
  Entries().Remove(handle);
}

CommunicatorPtr Find(ncclComm_t handle) { return Entries().At(handle).communicator; }

CommunicatorPtr FindIdle(ncclComm_t handle, const char* function) {
  CommunicatorPtr communicator = Find(handle);
  if (communicator->pending) {
    Violation(std::string(function) +
              " is called before ncclCommGetAsyncError has said that an earlier call is over");
  }
  return communicator;
}

ncclResult_t Defer(Communicator& communicator, Step step) {
  communicator.pending = std::move(step);
  communicator.polled = false;
  return ncclInProgress;
}

ncclResult_t Await(const Step& step) {
  for (;; std::this_thread::sleep_for(std::chrono::microseconds{200})) {
    const std::lock_guard lock(runtime::Mutex());
    if (const ncclResult_t status = step(); status != ncclInProgress) return status;
  }
}

}  // namespace emulator::nccl
