#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "base/process.h"
#include "comm/process_group.h"
#include "runtime/executor.h"
#include "tuner/format/staging_folder.h"
#include "tuner/trial/rank_place.h"
#include "tuner/trial/worker.h"

namespace shakedown {

// Saves the checkpoints of a training run, on every rank. Between steps the ranks agree on whether
// to save or stop. To save, they stream each variable to rank 0 in pieces of a few MiB, so no rank
// ever holds a global tensor outside its arena.
//
// All its calls are collective, the constructor too. Steps count from the start of this launch.
class Checkpointer {
 public:
  // The arguments must outlive it. `gate` holds back the signals that are sent to the worker.
  Checkpointer(const WorkerJob& job, Heartbeat& heartbeat, const SignalGate& gate,
               const StateLayout& state, const Executor& executor, Device& device,
               ProcessGroup& world);

  // Whether to save once `steps` steps have ended. This waits for the other ranks' hosts, but not
  // for any device, so a GPU keeps its queue of steps.
  bool IsDue(int64_t steps);
  // The signal that the ranks have agreed to stop for, or 0.
  int stop_signal() const { return stop_signal_; }
  // The steps must have ended. Refuses a value that is not finite, and then stages nothing.
  void Save(int64_t steps);

 private:
  using Variable = CheckpointPlan::Variable;

  int OwnStopSignal();
  int64_t CoordinateOf(int rank, int64_t axis) const;
  void AwaitCommit();
  std::vector<int> SendersOf(size_t variable) const;
  void SaveVariable(size_t index, const fs::path& folder, int64_t steps);
  void GatherPiece(const Variable& variable, int sender, int64_t begin, int64_t end);

  const WorkerJob& job_;
  Heartbeat& heartbeat_;
  const SignalGate& gate_;
  const Executor& executor_;
  Device& device_;
  ProcessGroup& world_;
  RankPlace place_;
  StagingFolder staging_;
  CheckpointPlan plan_;
  Ints axes_;
  // Rank by rank, its position along each axis of the mesh.
  std::vector<int32_t> coordinates_;
  // By variable: the last rank that has it, whose pipeline stage supplies it.
  std::vector<int32_t> holders_;
  std::vector<std::byte> piece_;
  std::vector<std::byte> shard_;
  int64_t saved_steps_ = 0;
  double saved_at_;
  int stop_signal_ = 0;
};

}  // namespace shakedown
