// The entry points that create, poll and end a communicator.

#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <set>

#include "tests/emulator/device_work.h"
#include "tests/emulator/nccl/communicator.h"
#include "tests/emulator/nccl/group.h"
#include "tests/emulator/nccl/issue.h"
#include "tests/emulator/nccl/status.h"
#include "tests/emulator/runtime/devices.h"

namespace emulator::nccl {
namespace {

constexpr char kNamePrefix[] = "/emulator-nccl-";
constexpr ncclConfig_t kDefaults = NCCL_CONFIG_INITIALIZER;

// How long an abort waits for another thread to abort the communicators that hold up its graphs.
constexpr std::chrono::seconds kAbortPatience{5};

struct UsedIds {
  std::set<std::string> names;
};

void RequireNoGroup(const char* function) {
  if (InGroup()) Violation(std::string(function) + " is not emulated inside a group");
}

std::string ClaimName(const ncclUniqueId& id) {
  std::string name(id.internal, strnlen(id.internal, sizeof(id.internal)));
  if (!name.starts_with(kNamePrefix)) Violation("an id does not come from ncclGetUniqueId");
  if (!runtime::Global<UsedIds>().names.insert(name).second) {
    Violation("a process uses one id for two communicators, or for two ranks");
  }
  return name;
}

// NCCL tells GPUs apart by their host and bus, and NCCL_HOSTID replaces the host's identity.
GpuIdentity ThisGpu() {
  const char* const host = std::getenv("NCCL_HOSTID");
  return {std::hash<std::string>()(host == nullptr ? "" : host), PhysicalDevice()};
}

int CountGone(const Communicator& communicator) {
  int gone = 0;
  for (int rank = 0; rank < communicator.ranks; ++rank) gone += communicator.segment->Gone(rank);
  return gone;
}

ncclResult_t Connect(Communicator& communicator) {
  // Counted first, because a rank may rightly go as soon as all have joined.
  const int gone = CountGone(communicator);
  if (!communicator.segment->Complete()) {
    return gone == 0 ? ncclInProgress : Fail(ncclRemoteError, "a rank went during set-up");
  }
  std::set<GpuIdentity> gpus;
  for (int rank = 0; rank < communicator.ranks; ++rank) {
    if (!gpus.insert(communicator.segment->GpuOf(rank)).second) {
      return Fail(ncclInvalidUsage, "Duplicate GPU detected: rank " + std::to_string(rank) +
                                        " is on the same GPU as an earlier rank");
    }
  }
  return ncclSuccess;
}

// Ends when this rank's work is over, and every other rank has got as far or is gone.
ncclResult_t Quiesce(Communicator& communicator, const char* function) {
  if (communicator.segment == nullptr) return Fail(ncclInternalError, "aborted by another thread");
  if (communicator.error != ncclSuccess) return communicator.error;
  if (!FlushGraphs(communicator, function) || !Flush(communicator)) return ncclInProgress;
  communicator.segment->Leave();
  return CountGone(communicator) == communicator.ranks ? ncclSuccess : ncclInProgress;
}

ncclResult_t Poll(Communicator& communicator) {
  if (communicator.pending) {
    // The first poll does nothing, so callers must loop.
    if (!std::exchange(communicator.polled, true)) return ncclInProgress;
    const ncclResult_t status = communicator.pending();
    if (status == ncclInProgress) return status;
    communicator.pending = nullptr;
    if (status != ncclSuccess) communicator.error = status;
  } else if (communicator.error == ncclSuccess && CountGone(communicator) > 0) {
    // Work runs only when it is asked for, and only work that runs can miss a peer.
    Flush(communicator);
  }
  return communicator.error;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  if (const auto status = Injected(__func__)) return *status;
  if (id == nullptr) return Fail(ncclInvalidArgument, "the id is a null pointer");
  std::random_device random;
  const uint64_t salt = uint64_t{random()} << 32 | random();
  const std::string name = kNamePrefix + std::to_string(getpid()) + "-" + std::to_string(salt);
  *id = {};
  name.copy(id->internal, sizeof(id->internal));
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* handle, int ranks, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  std::unique_lock lock(runtime::Mutex());
  if (handle != nullptr) *handle = nullptr;
  const std::string detail = std::to_string(rank) + " of " + std::to_string(ranks);
  if (const auto status = Injected(__func__, detail)) return *status;
  RequireNoGroup(__func__);
  if (handle == nullptr || rank < 0 || rank >= ranks) {
    return Fail(ncclInvalidArgument, "no communicator can be made for rank " + detail);
  }
  const ncclConfig_t& chosen = config == nullptr ? kDefaults : *config;
  if (chosen.magic != kDefaults.magic ||
      (chosen.blocking != kDefaults.blocking && chosen.blocking != 0 && chosen.blocking != 1)) {
    return Fail(ncclInvalidArgument, "the configuration is invalid or was never initialised");
  }
  // As the real library does, on standard output.
  if (std::getenv("NCCL_DEBUG") != nullptr) {
    std::puts("NCCL version (emulated)");
    std::fflush(stdout);
  }
  if (ranks > kMaxRanks) Violation(std::to_string(ranks) + " ranks are too many to emulate");
  if (runtime::Initialize() != cudaSuccess)
    return Fail(ncclUnhandledCudaError, "no GPU is visible");

  const auto communicator = std::make_shared<Communicator>(
      Communicator{.rank = rank,
                   .ranks = ranks,
                   .device = runtime::CurrentDevice(),
                   .blocking = chosen.blocking != 0,
                   .segment = Segment::Join(ClaimName(id), ranks, rank, ThisGpu())});
  if (communicator->segment == nullptr) return Fail(ncclSystemError, std::strerror(errno));
  const Step step = [communicator] { return Connect(*communicator); };
  if (communicator->blocking) {
    lock.unlock();
    if (const ncclResult_t status = Await(step)) return status;
    lock.lock();
  }
  *handle = Register(communicator);
  return communicator->blocking ? ncclSuccess : Defer(*communicator, step);
}

// An injected status becomes the communicator's error, which is how real failures arrive.
ncclResult_t ncclCommGetAsyncError(ncclComm_t handle, ncclResult_t* error) {
  const std::lock_guard lock(runtime::Mutex());
  const std::optional<ncclResult_t> injected = Injected(__func__);
  if (handle == nullptr || error == nullptr) return Fail(ncclInvalidArgument, "a null pointer");
  const CommunicatorPtr communicator = Find(handle);
  if (injected && injected != ncclInProgress && injected != ncclSuccess) {
    communicator->pending = nullptr;
    communicator->error = *injected;
  }
  *error = injected == ncclInProgress ? ncclInProgress : Poll(*communicator);
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t handle) {
  std::unique_lock lock(runtime::Mutex());
  if (const auto status = Injected(__func__)) return *status;
  RequireNoGroup(__func__);
  if (handle == nullptr) return ncclSuccess;
  const CommunicatorPtr communicator = FindIdle(handle, __func__);
  if (communicator->error != ncclSuccess) return communicator->error;
  if (std::exchange(communicator->finalized, true)) {
    return Fail(ncclInvalidArgument, "a communicator is finalized twice");
  }
  const Step step = [communicator] { return Quiesce(*communicator, "ncclCommFinalize"); };
  if (!communicator->blocking) return Defer(*communicator, step);
  lock.unlock();
  return Await(step);
}

// A communicator that has failed survives this call. Only an abort frees it.
ncclResult_t ncclCommDestroy(ncclComm_t handle) {
  std::unique_lock lock(runtime::Mutex());
  if (const auto status = Injected(__func__)) return *status;
  RequireNoGroup(__func__);
  if (handle == nullptr) return ncclSuccess;
  const CommunicatorPtr communicator = FindIdle(handle, __func__);
  lock.unlock();
  return Await([&] {
    const ncclResult_t status = Quiesce(*communicator, "ncclCommDestroy");
    if (status == ncclSuccess) Unregister(handle);
    return status;
  });
}

ncclResult_t ncclCommAbort(ncclComm_t handle) {
  std::unique_lock lock(runtime::Mutex());
  if (const auto status = Injected(__func__)) return *status;
  if (handle == nullptr) return ncclSuccess;
  const CommunicatorPtr communicator = Find(handle);
  Unregister(handle);
  lock.unlock();
  const auto deadline = std::chrono::steady_clock::now() + kAbortPatience;
  return Await([&] {
    if (FlushGraphs(*communicator, "ncclCommAbort")) return ncclSuccess;
    if (std::chrono::steady_clock::now() < deadline) return ncclInProgress;
    Violation("ncclCommAbort would hang, as a graph still holds the communicator's work");
  });
}

}  // extern "C"

}  // namespace emulator::nccl
