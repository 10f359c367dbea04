#include "tests/emulator/nccl/group.h"

#include <vector>

#include "tests/emulator/device_work.h"
#include "tests/emulator/nccl/issue.h"
#include "tests/emulator/nccl/launch.h"
#include "tests/emulator/nccl/status.h"

namespace emulator::nccl {
namespace {

struct Group {
  int depth = 0;
  ncclResult_t error = ncclSuccess;  // One failed call fails them all.
  std::vector<Operation> operations;
};

thread_local Group group;

// Issues the operations when the first of their communicators is polled.
Step IssueLater(const std::vector<Operation>& operations, bool capturing) {
  return [operations, capturing, result = std::make_shared<ncclResult_t>(ncclInProgress)] {
    if (*result != ncclInProgress) return *result;
    bool still_capturing = false;
    *result = CheckStreams(operations, still_capturing);
    if (still_capturing != capturing) {
      Violation("a capture begins or ends while an NCCL call on its stream is in progress");
    }
    if (*result == ncclSuccess) *result = Issue(operations);
    return *result;
  };
}

ncclResult_t Dispatch(const std::vector<Operation>& operations, bool slow) {
  if (operations.empty()) return ncclSuccess;
  const std::vector<CommunicatorPtr> communicators = CommunicatorsOf(operations);
  const bool blocking = communicators[0]->blocking;
  for (const CommunicatorPtr& communicator : communicators) {
    if (communicator->blocking != blocking) {
      return Fail(ncclInvalidArgument, "a group mixes blocking and non-blocking communicators");
    }
    slow |= !std::exchange(communicator->used, true);
  }
  RequireIndependent(operations);
  bool capturing = false;
  if (const ncclResult_t status = CheckStreams(operations, capturing)) return status;
  if (blocking || !slow) return Issue(operations);
  const Step step = IssueLater(operations, capturing);
  for (const CommunicatorPtr& communicator : communicators) Defer(*communicator, step);
  return ncclInProgress;
}

ncclResult_t Prepare(ncclComm_t handle, Operation& operation) {
  const std::string name = NameOf(operation.signature.kind);
  if (handle == nullptr) return Fail(ncclInvalidArgument, name + ": the communicator is null");
  operation.communicator = FindIdle(handle, name.c_str());
  if (operation.communicator->finalized) Violation(name + " is called after ncclCommFinalize");
  if (const ncclResult_t status = operation.communicator->error) return status;
  return Validate(operation);
}

}  // namespace

bool InGroup() { return group.depth > 0; }

ncclResult_t Submit(ncclComm_t handle, Operation operation) {
  const std::lock_guard lock(runtime::Mutex());
  std::string detail = Describe(operation.signature);
  if (operation.PointToPoint()) detail += " peer=" + std::to_string(operation.peer);
  ncclResult_t status = Injected(NameOf(operation.signature.kind), detail).value_or(ncclSuccess);
  // An injected ncclInProgress is no failure. It delays a call that would have been prompt.
  const bool slow = status == ncclInProgress;
  if (status == ncclSuccess || slow) status = Prepare(handle, operation);
  if (!InGroup()) return status == ncclSuccess ? Dispatch({operation}, slow) : status;
  if (status == ncclSuccess) {
    group.operations.push_back(std::move(operation));
  } else {
    group.error = status;
  }
  return status;
}

extern "C" {

ncclResult_t ncclGroupStart() {
  if (const auto status = Injected(__func__)) return *status;
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  const std::lock_guard lock(runtime::Mutex());
  // A group ends even when ending it fails.
  const std::optional<ncclResult_t> injected = Injected(__func__);
  if (!InGroup()) return Fail(ncclInvalidUsage, "ncclGroupEnd has no ncclGroupStart");
  if (injected && injected != ncclInProgress) group.error = *injected;
  if (--group.depth > 0) return group.error;
  const Group ended = std::exchange(group, {});
  return ended.error == ncclSuccess ? Dispatch(ended.operations, true) : ended.error;
}

}  // extern "C"

}  // namespace emulator::nccl
