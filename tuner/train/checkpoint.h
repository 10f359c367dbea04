#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "tuner/format/staging_folder.h"
#include "tuner/pack/model_packer.h"

namespace shakedown {

// All of a training run's state after some step, unsharded, so that any strategy can resume from
// it. Below, `step` is the training step whose variables those are (ParallelProgram::global_step).
struct TrainingCheckpoint {
  // The steps that have been taken.
  int64_t steps = 0;
  // A file for each variable.
  fs::path folder;

  // Such as "checkpoint-100".
  static std::string FolderName(int64_t steps);
  // The inverse; empty for any other name.
  static std::optional<int64_t> StepsIn(const std::string& folder_name);
  // The latest in an experiment's folder, if any.
  static std::optional<TrainingCheckpoint> Find(const fs::path& experiment);

  // Has the trial start from it, through links to its files. Refuses it if it lacks a variable.
  void Restore(const Program& step, TrialDraft& draft) const;
  // Each is read when it is asked for, and those in half precision as fp32.
  PendingTensors Variables(const Program& step) const;
};

// Whether a variable belongs to fp16's loss scaling, which other precisions do without.
bool IsLossScalingState(const std::string& variable);

std::vector<CheckpointPlan::Variable> CheckpointVariables(const Program& step);

}  // namespace shakedown
