#include "runtime/host_run.h"

#include <algorithm>

namespace shakedown {

HostRun::HostRun(const PlannedProgram& planned, std::vector<StreamWork> work, Laps laps,
                 Overlapping overlapping, std::function<bool(ValueId)> holds)
    : planned_(planned),
      work_(std::move(work)),
      awaited_(work_.size(), -1),
      followers_(work_.size()),
      follows_(work_.size()),
      laps_(std::move(laps)),
      holds_(std::move(holds)) {
  const auto branches = [](const Task& task) { return task.kind == Task::Kind::kBranch; };
  if (planned.fuses && std::ranges::none_of(planned.tasks, branches)) {
    for (int index = 0; const int place : EarliestPlaces(work_)) {
      follows_[index] = place != index;
      if (follows_[index]) followers_[place].push_back(index);
      ++index;
    }
  }
  size_t jobs = 0;
  for (StreamWork& each : work_) {
    if (each.stream == Stream::kCompute) continue;
    each.stream = Stream::kCommunication;
    ++jobs;
  }
  if (jobs == 0 || overlapping == Overlapping::kOff) return;
  const std::vector<std::vector<int>> waits = WaitsOf(work_);
  for (int index = 0; index < std::ssize(work_); ++index) {
    const Task::Kind kind = planned.tasks[index].kind;
    if (work_[index].stream == Stream::kCompute && !waits[index].empty()) {
      awaited_[index] = waits[index].front();
    }
    // Later tasks must not rely on a wait that a skipped block would have made.
    if (kind == Task::Kind::kBranch || kind == Task::Kind::kJoin) awaited_[index] = index;
  }
  background_.emplace([this](int index) { RunTask(index); }, jobs, overlapping == Overlapping::kOn);
}

void HostRun::RunTask(int index) const {
  try {
    work_[index].launch();
  } catch (...) {
    const Op* const op = planned_.tasks[index].op;
    throw op == nullptr ? CurrentError() : CurrentError().In(Describe(planned_.program, *op));
  }
}

void HostRun::RunOnThisThread(int index, std::atomic<int>& position) {
  const StreamWork& work = work_[index];
  position.store(index, std::memory_order_relaxed);
  Enter(work.stream == Stream::kCompute ? work.phase : Phase::kCommunication);
  RunTask(index);
}

void HostRun::Enter(Phase phase) {
  if (phase != phase_) laps_(std::exchange(phase_, phase));
}

void HostRun::Await(int last, std::atomic<int>& position) {
  if (!background_ || last < 0) return;
  for (int job = background_->Unfinished(last); job >= 0; job = background_->Unfinished(last)) {
    Enter(Phase::kCommunication);
    position.store(job, std::memory_order_relaxed);
    background_->FinishOldest();
  }
}

void HostRun::Run(std::atomic<int>& position) {
  const auto count = static_cast<int>(work_.size());
  // Going round a loop again is no progress, so one that never ends times out.
  std::atomic<int> unseen;
  for (int index = 0, furthest = -1; index < count;) {
    const StreamWork& work = work_[index];
    std::atomic<int>& shown = index > furthest ? position : unseen;
    furthest = std::max(furthest, index);
    Await(awaited_[index], shown);
    shown.store(index, std::memory_order_relaxed);
    if (work.launch && work.stream != Stream::kCompute && background_) {
      background_->Submit(index);
    } else if (work.launch && !follows_[index]) {
      RunOnThisThread(index, shown);
      for (const int follower : followers_[index]) RunOnThisThread(follower, shown);
    }
    index = planned_.tasks[index].Next(index, holds_);
  }
  Await(count, position);
  Enter(Phase::kIdle);
}

}  // namespace shakedown
