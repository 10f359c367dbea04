#pragma once

#include <memory>
#include <optional>
#include <string>

#include "tuner/pack/model_packer.h"

namespace shakedown {

// The head of an experiment's settings.json.
struct RecordedRun {
  int version = 0;
  // The last command that saved a checkpoint, as a shell would read it.
  std::string command;
  std::string strategy;
  double learning_rate = 0;
  // The model's description.
  std::string model;

  // Empty unless the folder has a settings.json that `train` wrote.
  static std::optional<RecordedRun> In(const fs::path& folder);
};

// How to judge whether a command resumes the run in a folder.
struct ResumeOptions {
  bool allows_new_data = false;
  // What the recorded command asked for. Settings of version 1 keep most of it nowhere else.
  Recipe recorded_recipe;
  bool recorded_params = false;
  bool has_params = false;
};

// Everything that a run's weights depend on, other than the rounding that follows from its strategy
// and its hardware. Data and initial weights are known by hashes of their whole content, so their
// files may move.
class ExperimentSettings {
 public:
  static constexpr const char* kFileName = "settings.json";

  // `draft` is the packer's, before any checkpoint is restored. The packer must outlive it.
  ExperimentSettings(const ModelPacker& packer, const TrialDraft& draft);
  ~ExperimentSettings();

  // The content of settings.json.
  std::string Text() const;
  // A phrase for each difference from the run that the folder records, such as "whose seed was 0,
  // and this one's is 5".
  Strings DifferencesFrom(const fs::path& folder, const ResumeOptions& options) const;

 private:
  struct Values;

  const ModelPacker& packer_;
  std::string strategy_;
  std::unique_ptr<Values> values_;
};

}  // namespace shakedown
