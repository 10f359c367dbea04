#include "tuner/launch/saved_trial.h"

#include "tuner/trial/context.h"

namespace shakedown {

SavedTrial SavedTrial::Find(const fs::path& path) {
  std::error_code unreadable;
  const fs::path named = fs::is_directory(path, unreadable) ? path / ContextFileName(0) : path;
  SavedTrial trial{FolderOf(named), {named}, FolderOf(named) / kDefaultResultFile};
  try {
    const TrialContext context = LoadContext(named);
    trial.named_rank = context.rank;
    trial.contexts.clear();
    for (int rank = 0; rank < context.world_size; ++rank) {
      trial.contexts.push_back(rank == context.rank ? named : trial.folder / ContextFileName(rank));
    }
    trial.recorded_result = PathInside(trial.folder, context.result_file);
  } catch (const Error&) {
    // Whoever opens the context next reports why it cannot be used.
  }
  return trial;
}

}  // namespace shakedown
