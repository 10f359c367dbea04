#include "runtime/launch_timer.h"

#include <chrono>

#include "base/error.h"
#include "base/strings.h"

namespace shakedown {
namespace {

constexpr int64_t kMostSnapshotBytes = int64_t{1} << 28;
// A launch's clock adds up its time under this one phase, whichever the launch belongs to.
constexpr Phase kLaunchTime = Phase::kForward;

int64_t HostNanoseconds() {
  return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

}  // namespace

void LaunchTimer::Instrument(std::vector<StreamWork>& work, std::span<const size_t> launched_by) {
  std::vector<size_t> number_of(work.size());
  for (size_t task = 0; task < work.size(); ++task) {
    if (!work[task].launch) continue;
    number_of[task] = launches_.size();
    launches_.push_back({{}, work[task].stream, work[task].phase});
  }
  for (size_t task = 0; task < work.size(); ++task) {
    if (work[launched_by[task]].launch)
      launches_[number_of[launched_by[task]]].tasks.push_back(task);
  }
  // Slot 0 is OffsetToHost's. A gap keeps the clocks of two streams out of one cache line.
  slots_ = 1;
  slot_of_.resize(launches_.size());
  for (int stream = 0; stream < kStreamCount; ++stream) {
    slots_ += CeilDiv(kArenaAlignment, sizeof(PhaseClock));
    for (size_t i = 0; i < launches_.size(); ++i) {
      if (launches_[i].stream == static_cast<Stream>(stream)) slot_of_[i] = slots_++;
    }
  }
  Require((steps_ + 1) * SnapshotBytes() <= kMostSnapshotBytes,
          "the times of {} launches in {} steps are past the limit of {}; time fewer steps",
          launches_.size(), steps_, FormatBytes(kMostSnapshotBytes));

  const std::vector<std::byte> zeros(SnapshotBytes());
  clocks_ = device_.Allocate(SnapshotBytes());
  device_.Write(clocks_.get(), zeros);
  state_ = device_.Allocate(sizeof(StepState));
  device_.Write(state_.get(), std::span(zeros).first(sizeof(StepState)));
  snapshots_ = device_.AllocateOnHost((steps_ + 1) * SnapshotBytes());
  for (size_t task = 0; task < work.size(); ++task) {
    if (!work[task].launch) continue;
    const int64_t slot = slot_of_[number_of[task]];
    work[task].launch = InSequence(
        {BindLap(slot, Phase::kIdle), std::move(work[task].launch), BindLap(slot, kLaunchTime)});
  }
}

Launch LaunchTimer::BindLap(int64_t slot, Phase ended) const {
  return device_.BindLap(reinterpret_cast<PhaseClock*>(clocks_.get()) + slot,
                         reinterpret_cast<const StepState*>(state_.get()), ended);
}

void LaunchTimer::Snapshot() {
  if (taken_ > steps_) return;
  device_.BindCopy(snapshots_.get() + taken_++ * SnapshotBytes(), clocks_.get(), SnapshotBytes())();
}

// The device reads its clock between two readings of the host's. The narrowest pair is taken.
int64_t LaunchTimer::OffsetToHost() const {
  constexpr int kTries = 8;
  if (device_.streams() == nullptr) return 0;
  const Launch lap = BindLap(0, Phase::kIdle);
  int64_t narrowest = INT64_MAX;
  int64_t offset = 0;
  for (int i = 0; i < kTries; ++i) {
    const int64_t before = HostNanoseconds();
    lap();
    device_.streams()->Synchronize();
    const int64_t width = HostNanoseconds() - before;
    if (width >= narrowest) continue;
    PhaseClock read;
    device_.Read(std::as_writable_bytes(std::span(&read, 1)), clocks_.get());
    narrowest = width;
    offset = before + width / 2 - read.last_lap;
  }
  return offset;
}

std::vector<std::vector<LaunchTimer::Span>> LaunchTimer::Read() const {
  std::vector<PhaseClock> all(taken_ * slots_);
  device_.Read(std::as_writable_bytes(std::span(all)), snapshots_.get());
  const int64_t offset = OffsetToHost();
  std::vector<std::vector<Span>> steps;
  for (int64_t first = slots_; first < std::ssize(all); first += slots_) {
    std::vector<Span>& spans = steps.emplace_back(launches_.size());
    for (size_t i = 0; i < spans.size(); ++i) {
      const PhaseClock& after = all[first + slot_of_[i]];
      const PhaseClock& before = all[first + slot_of_[i] - slots_];
      if (after.last_lap == before.last_lap) continue;
      const int64_t duration = after.nanoseconds[static_cast<int>(kLaunchTime)] -
                               before.nanoseconds[static_cast<int>(kLaunchTime)];
      spans[i] = {after.last_lap - duration + offset, duration};
    }
  }
  return steps;
}

}  // namespace shakedown
