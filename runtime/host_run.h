#pragma once

#include <atomic>
#include <optional>

#include "runtime/background_queue.h"
#include "runtime/segments.h"

namespace shakedown {

// Runs a program's tasks on a device without streams, with its collectives in the background.
class HostRun {
 public:
  // `work` is by task. `holds` reads a condition.
  HostRun(const PlannedProgram& planned, std::vector<StreamWork> work, Laps laps,
          Overlapping overlapping, std::function<bool(ValueId)> holds);

  void Run(std::atomic<int>& position);

 private:
  void RunTask(int index) const;
  void RunOnThisThread(int index, std::atomic<int>& position);
  void Enter(Phase phase);
  void Await(int last, std::atomic<int>& position);

  const PlannedProgram& planned_;
  std::vector<StreamWork> work_;
  // By task: the last background task that it must wait for, or -1.
  std::vector<int> awaited_;
  // By task: the optimizer's tasks that run right after it, while its gradient is in the cache.
  std::vector<std::vector<int>> followers_;
  std::vector<bool> follows_;
  Laps laps_;
  std::function<bool(ValueId)> holds_;
  Phase phase_ = Phase::kIdle;
  std::optional<BackgroundQueue> background_;
};

}  // namespace shakedown
