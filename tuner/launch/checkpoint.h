#pragma once

#include "tuner/pack/model_packer.h"
#include "tuner/trial/run_settings.h"

namespace shakedown {

// All of a training run's state after some step, whole, so that any strategy can go on from it.
struct TrainingCheckpoint {
  // The steps that have been taken.
  int64_t steps = 0;
  // A file for each variable.
  fs::path folder;

  // The latest in an experiment's folder, if any.
  static std::optional<TrainingCheckpoint> Find(const fs::path& experiment);
  // Has the trial start from it. Refuses it if it lacks a variable of `step`.
  void Restore(const Program& step, TrialDraft& draft) const;
};

// Has a run fetch every variable, and makes a checkpoint of them and the weights' safetensors file.
class CheckpointWriter {
 public:
  // `step` has the variables.
  CheckpointWriter(const fs::path& experiment, const ModelPacker& packer, const Program& step,
                   RunSettings& settings);

  // What writers that were killed have left.
  static void RemoveDrafts(const fs::path& experiment);

  // After a run that succeeded. Older checkpoints go once the new one is whole.
  TrainingCheckpoint Commit(int64_t steps);

 private:
  fs::path experiment_;
  const ModelPacker& packer_;
  ScratchFolder draft_;
  std::vector<State> variables_;
};

}  // namespace shakedown
