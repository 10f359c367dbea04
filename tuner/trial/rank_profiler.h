#pragma once

#include <optional>

#include "runtime/launch_timer.h"
#include "tuner/format/run_settings.h"
#include "tuner/trial/value_digests.h"

namespace shakedown {

// Records a rank's profile in the folder that --profile_folder names.
class RankProfiler {
 public:
  // Saves the memory peak at once, so that it is there however the run ends. The arguments must
  // outlive the profiler, and the profiler the executor.
  RankProfiler(const ExecutionPlan& plan, const std::vector<HalfWeight>& half_weights,
               const TrialContext& context, const RunSettings& settings, Device& device);

  // Call it once, for the executor.
  Instruments Attach();
  void BeforeStep(int64_t step, const Executor& executor);
  // After the last step. Adding `clock_offset` seconds to this host's clock gives rank 0's.
  void Save(const Executor& executor, double clock_offset);

 private:
  const ExecutionPlan& plan_;
  const TrialContext& context_;
  const RunSettings& settings_;
  Device& device_;
  RankProfile profile_;
  // There is one or the other, since digests would spoil the times.
  std::optional<LaunchTimer> timer_;
  std::optional<ValueDigests> digests_;
};

}  // namespace shakedown
