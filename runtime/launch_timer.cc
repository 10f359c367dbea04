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

void LaunchTimer::Instrument(std::vector<StreamWork>& work, std::span<const size_t> launched_by,
                             const StepState* state) {
  state_ = state;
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
  Require((steps_ + 1) * SnapshotBytes() <= kMostSnapshotBytes,
          "the times of {} launches in {} steps are past the limit of {}; time fewer steps",
          launches_.size(), steps_, FormatBytes(kMostSnapshotBytes));

  const std::vector<PhaseClock> zeros(launches_.size() + 1);
  const auto bytes = std::as_bytes(std::span(zeros));
  clocks_ = device_.Allocate(std::ssize(bytes));
  device_.Write(clocks_.get(), bytes);
  snapshots_ = device_.AllocateOnHost((steps_ + 1) * SnapshotBytes());
  for (size_t task = 0; task < work.size(); ++task) {
    if (!work[task].launch) continue;
    PhaseClock* const clock = clocks() + number_of[task];
    work[task].launch =
        InSequence({device_.BindLap(clock, state, Phase::kIdle), std::move(work[task].launch),
                    device_.BindLap(clock, state, kLaunchTime)});
  }
}

void LaunchTimer::Snapshot() {
  if (taken_ > steps_) return;
  device_.BindCopy(snapshots_.get() + taken_++ * SnapshotBytes(), clocks_.get(), SnapshotBytes())();
}

// The device reads its clock between two readings of the host's. The narrowest pair is taken.
int64_t LaunchTimer::OffsetToHost() const {
  constexpr int kTries = 8;
  if (device_.streams() == nullptr) return 0;
  PhaseClock* const clock = clocks() + launches_.size();
  const Launch lap = device_.BindLap(clock, state_, Phase::kIdle);
  int64_t narrowest = INT64_MAX;
  int64_t offset = 0;
  for (int i = 0; i < kTries; ++i) {
    const int64_t before = HostNanoseconds();
    lap();
    device_.streams()->Synchronize();
    const int64_t width = HostNanoseconds() - before;
    if (width >= narrowest) continue;
    PhaseClock read;
    device_.Read(std::as_writable_bytes(std::span(&read, 1)), reinterpret_cast<std::byte*>(clock));
    narrowest = width;
    offset = before + width / 2 - read.last_lap;
  }
  return offset;
}

std::vector<std::vector<LaunchTimer::Span>> LaunchTimer::Read() const {
  std::vector<PhaseClock> all(taken_ * launches_.size());
  device_.Read(std::as_writable_bytes(std::span(all)), snapshots_.get());
  const int64_t offset = OffsetToHost();
  std::vector<std::vector<Span>> steps;
  for (size_t first = launches_.size(); first < all.size(); first += launches_.size()) {
    std::vector<Span>& spans = steps.emplace_back(launches_.size());
    for (size_t i = 0; i < spans.size(); ++i) {
      const PhaseClock& after = all[first + i];
      const PhaseClock& before = all[first + i - spans.size()];
      if (after.last_lap == before.last_lap) continue;
      const int64_t duration = after.nanoseconds[static_cast<int>(kLaunchTime)] -
                               before.nanoseconds[static_cast<int>(kLaunchTime)];
      spans[i] = {after.last_lap - duration + offset, duration};
    }
  }
  return steps;
}

}  // namespace shakedown
