#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/file_lock.h"
#include "base/log.h"
#include "tuner/format/manifest.h"
#include "tuner/train/checkpoint.h"
#include "tuner/train/experiment_settings.h"

namespace shakedown {

// The folder that `train --out` keeps. Only one run at a time can have it, and that run replaces or
// deletes only the files in the folder's manifest.
//
// Wherever the process is killed, the folder holds a whole checkpoint if it ever held one.
class Experiment {
 public:
  // Refuses a folder that holds anything but a training run, or a run that this one would not
  // continue. Then commits any checkpoint that a killed run left staged. `draft` is the packer's,
  // and `step` has its variables. The packer and `step` must outlive it.
  Experiment(fs::path folder, const ModelPacker& packer, const Program& step,
             const TrialDraft& draft, const ResumeOptions& resume);
  Experiment(const Experiment&) = delete;
  Experiment& operator=(const Experiment&) = delete;
  ~Experiment();

  // The run that a command with this folder would resume, if there is one.
  static std::optional<RecordedRun> RunToResume(const fs::path& folder);

  const fs::path& folder() const { return folder_; }
  const std::optional<TrainingCheckpoint>& checkpoint() const { return checkpoint_; }
  void Log(const std::string& line) const { log_.Info(line); }
  void WriteSummary(std::string_view json);
  // Moves a staged file to `name` in the folder, and returns its new path.
  fs::path Keep(const fs::path& staged, const fs::path& name);

  // A new folder for one launch of the ranks, on the experiment's own disk. It replaces the last.
  StagingFolder NewStaging();
  // Refuses a disk on which saving would fail.
  void RequireRoom() const;
  // Makes the latest of the staged checkpoints the experiment's, with its weights in
  // model.safetensors, and deletes the older one once all that is synced.
  void CommitStaged(const StagingFolder& staging);

 private:
  [[noreturn]] void Refuse(const std::string& why) const;
  void RequireOnlyARun() const;
  void RequireSameRun(const ResumeOptions& resume) const;
  void AdoptFiles();
  void Replace(const fs::path& name, std::string_view bytes);
  void WriteModelFiles();
  void Commit(const TrainingCheckpoint& staged);
  void RemoveOlderCheckpoints();
  void ClearStaging() const;

  fs::path folder_;
  const ModelPacker& packer_;
  const Program& step_;
  FileLock lock_;
  Logger log_;
  Manifest manifest_;
  std::optional<ExperimentSettings> settings_;
  std::optional<TrainingCheckpoint> checkpoint_;
  bool wrote_model_files_ = false;
};

}  // namespace shakedown
