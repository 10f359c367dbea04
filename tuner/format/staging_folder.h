// The staging folder is where `train` and its ranks exchange checkpoints, so all their hosts must
// see it. Rank 0 writes a draft, syncs it, and stages it by renaming it. `train` then commits it to
// the experiment's folder, or the next run does if `train` was killed first. The ranks therefore
// change nothing outside this folder, even if they outlive `train`.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/files.h"
#include "graph/tensor_type.h"

namespace shakedown {

// What the ranks of a training run save, and how often.
struct CheckpointPlan {
  struct Variable {
    std::string name;
    // Unsharded.
    TensorType type;
    // False for a constant, such as an attention mask, which may hold infinities.
    bool must_be_finite = true;
  };

  std::vector<Variable> variables;
  // Whenever the run's step count is a multiple of this; 0 for never.
  int64_t every_steps = 0;
  // And whenever this long has passed since the last checkpoint.
  double every_seconds = 0;
};

class StagingFolder {
 public:
  explicit StagingFolder(fs::path path) : path_(std::move(path)) {}

  const fs::path& path() const { return path_; }

  void WritePlan(const CheckpointPlan& plan) const;
  CheckpointPlan ReadPlan() const;

  // Asks the ranks to save and stop, without sending a signal through their launcher.
  void RequestStop(int signal) const;
  // The signal that the request names, or 0.
  int StopRequest() const;
  // Rank 0 marks the start and then looks for a request, and `train` requests and then looks for
  // the mark. So ranks that are found not to have started will take no step.
  void MarkStarted() const;
  bool HasStarted() const;

  // Makes an empty draft, and returns the folder for its variables.
  fs::path BeginDraft() const;
  // The variables' files must have been synced.
  void StageDraft(int64_t steps) const;
  // The step counts of the checkpoints that are staged, or still being committed, in rising order.
  std::vector<int64_t> Staged() const;
  fs::path VariablesOf(int64_t steps) const;
  // Deletes what is left of a staged checkpoint, which lets the ranks write the next.
  void Release(int64_t steps) const;

 private:
  bool Lists(const char* name) const;

  fs::path path_;
};

// Returns once the file's bytes, or the folder's entries, would survive a power failure.
void SyncToDisk(const fs::path& path);

}  // namespace shakedown
