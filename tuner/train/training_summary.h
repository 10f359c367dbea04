// Formats what `train` reports at its end, as text, JSON or YAML. A summary refers to its outcome,
// which must outlive it.

#pragma once

#include "tuner/train/training_run.h"

namespace shakedown {

class TrainingSummary {
 public:
  // `command` is the one that resumes the run.
  TrainingSummary(const TrainingOutcome& outcome, const Model& model, std::string command);

  std::string Text() const;
  // These two have the same keys, with plain numbers.
  std::string ToJson() const;
  std::string ToYaml() const;

 private:
  const TrainingOutcome& outcome_;
  std::string command_;
  // 0 for a model that reads no tokens.
  int64_t tokens_per_sample_ = 0;
};

}  // namespace shakedown
