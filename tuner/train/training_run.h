// Runs `shakedown train` with the very trial that a search would measure, from the experiment's
// checkpoint if there is one. The ranks save checkpoints between steps, and once more when a signal
// asks them to stop. Checkpoints are unsharded, so a run may resume under another strategy.

#pragma once

#include <functional>
#include <optional>
#include <string>

#include "tuner/format/result.h"
#include "tuner/launch/progress_reader.h"
#include "tuner/pack/model_packer.h"
#include "tuner/train/experiment.h"

namespace shakedown {

struct TrainingOptions {
  Strategy strategy;
  MemoryBudget budget;
  // Its window is ignored.
  RunSettings settings;
  // In all, those of a checkpoint included.
  int64_t steps = 0;
  // Left out of the speed, after each start.
  int64_t untimed_steps = 10;
  // A checkpoint is saved when either has passed. 0 steps is no limit.
  int64_t checkpoint_every = 0;
  double checkpoint_minutes = 10;
  // Empty keeps nothing.
  fs::path out;
  ResumeOptions resume;
  // The same model in evaluation mode, on the validation data; null for none. It needs `out`.
  const ModelPacker* validation = nullptr;
  // 0 validates only at the end.
  int64_t validate_every = 0;
};

// The mean loss over the validation data's whole batches, after so many steps.
struct ValidationLoss {
  int64_t steps = 0;
  double loss = 0;
};

struct TrainingOutcome {
  // Its losses start at `first_step`.
  TrialResult result;
  int64_t first_step = 0;
  // Of the rank that reports, at its last step.
  int64_t host_bytes_after = 0;
  // Whether the run failed only because it was asked to stop.
  bool stopped = false;
  // The experiment's latest, at the end.
  std::optional<TrainingCheckpoint> checkpoint;
  // The file of the trained weights, beside it.
  std::string weights_file;
  std::vector<ValidationLoss> validation;
};

// How a caller follows a training run.
struct TrainingListener {
  // Steps count from the start of the whole run.
  std::function<void(const StepProgress&)> on_step;
  std::function<void(const std::string&)> on_note;
  // Returns the text of summary.json.
  std::function<std::string(const TrainingOutcome&)> summarize;
};

TrainingOutcome Train(const ModelPacker& packer, const TrainingOptions& options,
                      const TrainingListener& listener);

// Empty if the data never starts over.
std::optional<int64_t> StepsInEpoch(const ModelPacker& packer);

// The inputs whose file holds one batch of samples, which would repeat beside another's longer
// file.
Strings RepeatedInputs(const ModelPacker& packer);

}  // namespace shakedown
