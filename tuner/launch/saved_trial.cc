#include "tuner/launch/saved_trial.h"

#include "tuner/format/context.h"
#include "tuner/format/rank_log.h"
#include "tuner/import/load_context.h"

namespace shakedown {
namespace {

void RequireContexts(const fs::path& folder) {
  if (CountContexts(folder) > 0) return;
  Fail(ErrorType::kNotFound, "{} is not a trial, since it has no {}; {}", folder.string(),
       ContextFileName(0),
       fs::is_directory(folder / "trials")
           ? fmt::format("give one of the folders in {}", (folder / "trials").string())
           : "`shakedown pack` writes one");
}

// A search keeps a candidate's results in runs/, and the first is the checked one, if any is.
fs::path ResultOfSearchOr(const fs::path& own, const fs::path& folder) {
  std::error_code unreadable;
  for (const fs::path& file : {own, folder / "runs" / "checked" / kDefaultResultFile,
                               folder / "runs" / "0" / kDefaultResultFile}) {
    if (fs::exists(file, unreadable)) return file;
  }
  return own;
}

}  // namespace

SavedTrial SavedTrial::Find(const fs::path& path) {
  std::error_code unreadable;
  const fs::path named = fs::is_directory(path, unreadable) ? path / ContextFileName(0) : path;
  if (named != path) RequireContexts(path);
  SavedTrial trial{FolderOf(named), {named}};
  if (!fs::exists(path, unreadable)) return trial;
  trial.recorded_result = trial.folder / kDefaultResultFile;
  try {
    const TrialContext context = LoadContext(named);
    trial.named_rank = context.rank;
    trial.reporting_rank = ReportingRank(context);
    trial.contexts.clear();
    for (int rank = 0; rank < context.world_size; ++rank) {
      trial.contexts.push_back(rank == context.rank ? named : trial.folder / ContextFileName(rank));
    }
    trial.recorded_result =
        ResultOfSearchOr(PathInside(trial.folder, context.result_file), trial.folder);
    trial.files = InputFiles(context, trial.folder);
  } catch (const Error&) {
    // Whoever opens the context next reports why it cannot be used.
  }
  trial.files.push_back(trial.recorded_result);
  for (int rank = 0; rank < std::ssize(trial.contexts); ++rank) {
    trial.files.push_back(trial.contexts[rank]);
    trial.files.push_back(FolderOf(trial.recorded_result) / LogFileName(rank));
  }
  return trial;
}

}  // namespace shakedown
