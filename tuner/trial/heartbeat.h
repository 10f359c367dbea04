#pragma once

#include <array>
#include <atomic>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "runtime/execution_plan.h"

namespace shakedown {

// What a worker is doing, in memory that it shares with its supervisor. So the supervisor can tell
// a stall from slow work, and after a crash still knows the op and the losses so far.
class Heartbeat {
 public:
  enum class Phase { kLoading, kPlanning, kGroups, kBinding, kStartup, kSteps, kFinishing };

  // Make it before forking. The memory is touched only as it is used.
  Heartbeat();

  // For the worker. `program` is the one about to run, if any.
  void Enter(Phase phase, const PlannedProgram* program = nullptr);
  void BeginStep(int64_t step);
  // The worker is about to wait for a device that runs collectives, with no task to point to.
  void AwaitCollectives();
  void AddLoss(double loss);
  void AddStepSeconds(double seconds);
  std::atomic<int>& position();
  // The worker starts on a checkpoint, or has got further with it.
  void AdvanceSaving();
  void EndSaving();

  // For both. Asks the ranks of a training run to save and stop; 0 asks nothing.
  void RequestStop(int signal);
  int stop_signal() const;

  // For the supervisor. The mark changes whenever the worker makes progress.
  std::array<int64_t, 4> Mark() const;
  bool HasReachedSteps() const;
  bool IsSaving() const;
  // -1 outside the steps, and while saving.
  int64_t step() const;
  // Whether the worker is held up by other ranks.
  bool WaitsForPeers() const;
  // The same before step 0, when they may not even have started.
  bool WaitsToStart() const;
  // Such as "in step 3, at op mul (writes fc_0.tmp_0)".
  std::string Where() const;
  std::vector<double> Losses() const;
  std::vector<double> StepSeconds() const;

 private:
  struct Shared;
  struct TaskLabel;
  Shared& shared() const;
  const TaskLabel* CurrentTask() const;

  Mapping mapping_;
};

}  // namespace shakedown
