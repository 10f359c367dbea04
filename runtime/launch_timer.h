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
  void Instrument(std::vector<StreamWork>& work, std::span<const size_t> launched_by);
  // Call it before each timed step, and once more after the last. It does not wait for the device.
  void Snapshot();

  const std::vector<Timed>& launches() const { return launches_; }
  // By step, and then by launch. It waits for the device.
  std::vector<std::vector<Span>> Read() const;

 private:
  int64_t SnapshotBytes() const { return slots_ * int64_t{sizeof(PhaseClock)}; }
  Launch BindLap(int64_t slot, Phase ended) const;
  // What to add to the device's clock to get the host's.
  int64_t OffsetToHost() const;

  Device& device_;
  int64_t steps_;
  std::vector<Timed> launches_;
  // By launch: the place of its clock among `slots_`.
  std::vector<int64_t> slot_of_;
  int64_t slots_ = 0;
  std::shared_ptr<std::byte> clocks_;
  // All zeros, so that the clocks count in every step.
  std::shared_ptr<std::byte> state_;
  std::shared_ptr<std::byte> snapshots_;
  int64_t taken_ = 0;
};

}  // namespace shakedown
