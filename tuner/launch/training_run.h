#pragma once

#include "tuner/launch/experiment.h"
#include "tuner/launch/progress_reader.h"
#include "tuner/pack/model_packer.h"
#include "tuner/trial/result.h"

namespace shakedown {

struct TrainingOptions {
  Strategy strategy;
  // Its window is ignored.
  RunSettings settings;
  // In all, those of a checkpoint included.
  int64_t steps = 0;
  // Left out of the speed, after each start.
  int64_t warmup_steps = 10;
  // 0 saves only at the end.
  int64_t checkpoint_every = 0;
};

struct TrainingOutcome {
  // Of the last launch, but with the losses and step times of all.
  TrialResult result;
  int64_t first_step = 0;
  // Of the rank that reports, at its last step.
  int64_t host_bytes_after = 0;
};

// Trains with the very trial that a search would measure, from the experiment's checkpoint if
// there is one. It launches the ranks once for each checkpoint.
TrainingOutcome Train(const ModelPacker& packer, const TrainingOptions& options,
                      const Experiment* experiment,
                      const std::function<void(const StepProgress&)>& on_step);

// Empty if the data never starts over.
std::optional<int64_t> StepsInEpoch(const ModelPacker& packer, const Strategy& strategy);

}  // namespace shakedown
