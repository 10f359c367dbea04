#pragma once

#include "tuner/train/training_run.h"

namespace shakedown {

// What `train` prints at its end.
class TrainingSummary {
 public:
  // The outcome must outlive it. `command` is the one that resumes the run.
  TrainingSummary(const TrainingOutcome& outcome, const Model& model, std::string command);

  std::string Text() const;
  // These two have the same keys, with plain numbers.
  std::string ToJson() const;
  std::string ToYaml() const;

 private:
  const TrainingOutcome& outcome_;
  std::string command_;
  // 0 for a model that reads no tokens.
  int64_t tokens_a_sample_ = 0;
};

}  // namespace shakedown
