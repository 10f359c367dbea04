// Packs a model, or a program that Paddle saved, as a trial: a folder with a context for each rank
// and the data and weights that they read. Drafting writes no trial, and SaveTrial checks the draft
// before it installs the files. The files that a draft names must stay in place until then.

#pragma once

#include <functional>
#include <map>
#include <optional>

#include "graph/passes/pass_manager.h"
#include "tuner/format/context.h"
#include "tuner/format/run_settings.h"
#include "tuner/import/hugging_face/peft.h"
#include "tuner/models/model.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// What `recompute=auto` fits each rank into.
struct MemoryBudget {
  // 0 where there is none.
  int64_t bytes = 0;
  // Those of the run, with its device and its threads settled.
  RunSettings settings;
};

// What both kinds of trial are packed with.
struct PackOptions {
  // A combined weight file, or a folder with a file per variable.
  fs::path params;
  // .npy files, by feed.
  std::map<std::string, fs::path> feeds;
  // Synthetic data starts over after this many samples; 0 for never.
  int64_t synthetic_samples = 0;
  // Empty is 0, or a saved trial's own.
  std::optional<uint64_t> seed;
  // "cuda" marks the trial as made for a GPU.
  std::string device;
  std::string packed_with;
  MemoryBudget budget;
};

struct ModelSource {
  ModelSpec spec;
  Recipe recipe;
  // These three matter to a saved trial, which otherwise keeps its own.
  bool replaces_optimizer = false;
  bool replaces_batch_size = false;
  Strings recipe_flags;
  Strategy strategy;
  // Token files for a language model, which are read as one stream; else one .npy of inputs.
  std::vector<fs::path> data;
  // Of token files that have no header. Empty goes by the vocabulary.
  std::optional<SourceKind> token_type;
  // The user chose no learning rate, so given weights get Recipe::kFineTuningRate.
  bool default_learning_rate = false;
  // Only the model's sizes matter, so published weights in a format that we cannot read are no
  // error.
  bool only_planned = false;
  LoraSettings lora;
  // Patterns for the parameters that do not train.
  Strings frozen;
  bool shuffles = false;
  // The step only computes the loss, with the model in evaluation mode.
  bool evaluates = false;
};

struct PaddleSource {
  fs::path main;
  fs::path startup;
  // Empty takes the variable that Paddle marked as the loss, if any.
  std::string loss;
  std::optional<int64_t> batch_size;
  std::map<std::string, Shape> shapes;
};

// A saved trial that is yet to be written.
struct TrialDraft {
  // What all ranks have in common.
  TrialContext context;
  // Fills in the rest, given the rank. Empty for a trial of one rank.
  std::function<void(TrialContext&)> complete;
  // Files to copy in, by their path inside the trial.
  std::map<std::string, fs::path> files;
  // Files that are made one at a time as the trial is written, by the same kind of path.
  std::map<std::string, std::function<std::string()>> made_files;
  // A saved trial with the very same files, which are then linked to where that can be done.
  fs::path linked_to;
  // A folder of other saved trials. A file that one of them has, byte for byte, is linked to.
  fs::path shares_files_in;
  // For a trial that is not kept: it gets symbolic links to `files`, and no copies.
  bool refers_to_files = false;
  // For standard error.
  Strings notes;

  TrialContext ContextOf(int rank) const;
};

TrialDraft DraftFromModel(const ModelSource& source, const PackOptions& options,
                          const OpRegistry& registry, const PassObserver& observer = {});
// The programs are stored byte for byte.
TrialDraft DraftFromPaddle(const PaddleSource& source, const PackOptions& options,
                           const OpRegistry& registry);

// Writes the trial, having checked that it loads. One that needs what we do not support is written
// all the same, and the reason is returned. A trial already in the folder is refused, unless
// `overwrite` is set. A file that Shakedown did not write is never replaced.
std::optional<std::string> SaveTrial(const TrialDraft& draft, const fs::path& folder,
                                     bool overwrite, const OpRegistry& registry);

}  // namespace shakedown
