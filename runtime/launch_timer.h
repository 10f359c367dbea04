// Times each launch of a step where it really runs: fused, on its own stream, and inside the
// captured graph. A lap of the device's clock goes before and after the launch, and adds no wait.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "runtime/stream_order.h"

namespace shakedown {

class LaunchTimer {
 public:
  struct Timed {
    // The tasks whose work the launch does.
    std::vector<size_t> tasks;
    Stream stream = Stream::kCompute;
    Phase phase = Phase::kForward;
  };
  // In nanoseconds on the host's monotonic clock.
  struct Span {
    static constexpr int64_t kSkipped = -1;

    int64_t start = 0;
    int64_t duration = kSkipped;
  };

  // It keeps the times of this many steps. The device must outlive it, and it the executor.
  LaunchTimer(Device& device, int64_t steps) : device_(device), steps_(steps) {}

  // For the program that is being bound. Both lists are by task.
  void Instrument(std::vector<StreamWork>& work, std::span<const size_t> launched_by,
                  const StepState* state);
  // Call it before each timed step, and once more after the last. It does not wait for the device.
  void Snapshot();

  const std::vector<Timed>& launches() const { return launches_; }
  // By step, and then by launch. It waits for the device.
  std::vector<std::vector<Span>> Read() const;

 private:
  PhaseClock* clocks() const { return reinterpret_cast<PhaseClock*>(clocks_.get()); }
  int64_t SnapshotBytes() const { return std::ssize(launches_) * int64_t{sizeof(PhaseClock)}; }
  // What to add to the device's clock to get the host's.
  int64_t OffsetToHost() const;

  Device& device_;
  int64_t steps_;
  const StepState* state_ = nullptr;
  std::vector<Timed> launches_;
  // One for each launch, and a last one for OffsetToHost.
  std::shared_ptr<std::byte> clocks_;
  std::shared_ptr<std::byte> snapshots_;
  int64_t taken_ = 0;
};

}  // namespace shakedown
