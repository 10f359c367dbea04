#pragma once

#include <functional>
#include <optional>

#include "runtime/executor.h"
#include "tuner/trial/worker.h"

namespace shakedown {

// Runs a trial's steps and reports each as it ends. On a GPU the host runs a few steps ahead of the
// one that it reports, so that reading a loss never leaves the device idle.
class StepLoop {
 public:
  using ObserversOf = std::function<std::span<Observer* const>(int64_t step)>;
  // Is asked before each step whether to pause there. If so, the steps in flight end, and `pause`
  // returns whether to go on.
  struct Pauses {
    std::function<bool(int64_t step)> is_due;
    std::function<bool(int64_t step)> pause;
  };

  // `progress` need not be open. `awaits_peers` says that the device runs collectives, so that
  // waiting for it counts as waiting for other ranks.
  StepLoop(const WorkerJob& job, Executor& executor, Heartbeat& heartbeat, const Logger& log,
           const Descriptor& progress, bool awaits_peers, int64_t device_bytes);

  // Returns the number of steps that ran. When it throws, the heartbeat page shows the step that
  // failed.
  int64_t Run(const ObserversOf& observers_of, const Pauses& pauses);

 private:
  void Start(int64_t step, std::span<Observer* const> observers);
  void ReportUpTo(int64_t end);
  std::optional<double> LossIn(const StepMeter::Reading& reading) const;
  void Announce(int64_t step, std::optional<double> loss, double seconds) const;

  const WorkerJob& job_;
  Executor& executor_;
  Heartbeat& heartbeat_;
  const Logger& log_;
  const Descriptor& progress_;
  bool awaits_peers_;
  int64_t device_bytes_;
  // A training run's messages count the steps of its earlier launches too.
  int64_t earlier_steps_;
  ValueId loss_;
  std::unique_ptr<StepMeter> meter_;
  int64_t reported_ = 0;
};

}  // namespace shakedown
