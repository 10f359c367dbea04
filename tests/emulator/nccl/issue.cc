// This uses the runtime's clocks and not its events, so that EMULATOR_LOG and EMULATOR_FAIL see
// only the program's own calls.

#include "tests/emulator/nccl/issue.h"

#include "tests/emulator/device_work.h"
#include "tests/emulator/nccl/launch.h"
#include "tests/emulator/nccl/status.h"
#include "tests/emulator/runtime/capture.h"
#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/streams.h"

namespace emulator::nccl {
namespace {

using runtime::Clock;
using runtime::StreamAt;

// NCCL changes to the communicator's device by itself, so any thread may call it.
class OnDevice {
 public:
  explicit OnDevice(int device) : device_(device) {
    if (device_ != before_) cudaSetDevice(device_);
  }
  OnDevice(const OnDevice&) = delete;
  OnDevice& operator=(const OnDevice&) = delete;
  ~OnDevice() {
    if (device_ != before_) cudaSetDevice(before_);
  }

 private:
  const int device_;
  const int before_ = runtime::CurrentDevice();
};

// The clocks that a launch follows, and then moves on.
std::vector<Clock*> ClocksOf(const std::vector<Operation>& operations) {
  std::vector<Clock*> clocks;
  for (const Operation& operation : operations) {
    runtime::Stream& stream = StreamAt(operation.stream);
    Communicator& communicator = *operation.communicator;
    if (!stream.capture) {
      clocks.insert(clocks.end(), {&Position(stream), &communicator.issued});
      continue;
    }
    const uint64_t id = stream.capture->id;
    if (std::exchange(communicator.capture, id) != id) communicator.captured = {};
    clocks.insert(clocks.end(), {&stream.captured, &communicator.captured});
  }
  return clocks;
}

}  // namespace

ncclResult_t CheckStreams(const std::vector<Operation>& operations, bool& capturing) {
  const int device = operations[0].communicator->device;
  const OnDevice on_device(device);
  const auto& capture = StreamAt(operations[0].stream).capture;
  capturing = capture != nullptr;
  for (const Operation& operation : operations) {
    if (operation.communicator->device != device) Violation("a group spans GPUs: not emulated");
    const runtime::Stream& stream = StreamAt(operation.stream);
    if (stream.device != device) Violation("a stream is on another GPU than its communicator");
    if (stream.capture != capture) {
      return Fail(ncclInvalidUsage, "a group's streams must all be in one capture, or in none");
    }
  }
  return ncclSuccess;
}

ncclResult_t Issue(const std::vector<Operation>& operations) {
  const Operation& first = operations[0];
  const OnDevice on_device(first.communicator->device);
  const std::vector<Clock*> clocks = ClocksOf(operations);
  Clock& own = *clocks[0];
  for (const Clock* clock : clocks) own.Join(*clock);
  const auto launch = std::make_shared<Launch>(operations, IsCapturing(first.stream));
  const char* name = operations.size() == 1 ? NameOf(first.signature.kind) : "an NCCL group";
  if (const cudaError_t error = Enqueue(first.stream, name, [launch] { return launch->Run(); })) {
    return Fail(ncclUnhandledCudaError, "the launch fails with error " + std::to_string(error));
  }
  for (Clock* clock : clocks) clock->Join(own);
  return ncclSuccess;
}

bool Flush(const Communicator& communicator) { return runtime::Poll(communicator.issued); }

bool FlushGraphs(const Communicator& communicator, const char* function) {
  if (communicator.captured_launches == 0) return true;
  const bool idle = runtime::Poll(runtime::DeviceAt(communicator.device).submitted);
  if (idle && communicator.captured_launches > 0) {
    Violation(std::string(function) +
              " would hang, as a graph still holds the communicator's work");
  }
  return communicator.captured_launches == 0;
}

}  // namespace emulator::nccl
