#pragma once

#include "tuner/launch/launcher.h"
#include "tuner/pack/model_packer.h"

namespace shakedown {

// The trials of a search in its folder, each with its runs. A run that is there is not repeated.
class TrialStore {
 public:
  struct Outcome {
    TrialResult result;
    // It was stopped for being slow.
    bool gave_up = false;
    // Of its trial, inside the store's folder.
    std::string folder;
  };

  // `identity` is what runs depend on beside their contexts and the search's `settings`, such as
  // the machine.
  TrialStore(fs::path folder, const ModelPacker& packer, const std::string& identity,
             RunSettings settings, fs::path program, MemoryBudget budget = {});

  // `name` tells apart the runs of one strategy. A run gives up when its steps take longer than
  // `give_up_seconds`, if that is not 0. Throws Interrupted if a signal asks to stop.
  Outcome Run(const Strategy& strategy, const std::string& name, RunSettings settings,
              double give_up_seconds = 0);
  // In fp16, a run in which every step overflowed is followed by one that starts its timing late
  // enough for the loss scale to have come down to 1.
  Outcome RunUntilUpdate(const Strategy& strategy, const std::string& name, RunSettings settings,
                         double give_up_seconds = 0);
  double first_loss_scale() const { return packer_.source().recipe.loss_scale; }
  int trials_run() const { return trials_run_; }

  struct Interrupted {
    int signal;
  };

 private:
  fs::path Pack(const Strategy& strategy);

  fs::path folder_;
  const ModelPacker& packer_;
  std::string identity_;
  fs::path program_;
  MemoryBudget budget_;
  std::map<std::string, fs::path> packed_;
  // A trial whose data and weights the others link to.
  fs::path first_;
  int trials_run_ = 0;
};

}  // namespace shakedown
