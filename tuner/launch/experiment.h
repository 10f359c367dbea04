#pragma once

#include "tuner/launch/checkpoint.h"

namespace shakedown {

// The folder that `train --out` keeps. Only one run at a time can have it.
class Experiment {
 public:
  // Refuses a folder that holds anything else, or a run that `packer`'s would not continue. The
  // packer must outlive it.
  Experiment(fs::path folder, const ModelPacker& packer, Strategy strategy);

  const fs::path& folder() const { return folder_; }
  void Log(const std::string& line) const;
  // Replaces the settings and the configuration with this run's, as its checkpoint is about to be
  // saved.
  void Record() const;

 private:
  fs::path folder_;
  const ModelPacker& packer_;
  Strategy strategy_;
  Descriptor log_;
};

}  // namespace shakedown
