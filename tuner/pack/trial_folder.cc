#include "tuner/pack/trial_folder.h"

#include <optional>
#include <string>
#include <utility>

#include "tuner/format/context.h"
#include "tuner/format/manifest.h"
#include "tuner/format/own_outputs.h"
#include "tuner/format/rank_log.h"
#include "tuner/format/result.h"
#include "tuner/import/load_context.h"
#include "tuner/import/paddle/pickle.h"

namespace shakedown {
namespace {

// Empty if the file is damaged, or is a pickle, which Paddle wrote.
std::optional<TrialContext> OurContext(const fs::path& file) {
  try {
    const Mapping bytes = Mapping::OfFile(file);
    if (!LooksLikePickle(bytes.text())) return ParseContext(bytes.text());
  } catch (const Error&) {
    // Nothing shows that it is ours.
  }
  return std::nullopt;
}

// A trial that was packed before there were manifests has the files that its contexts read.
Strings FilesByContexts(const fs::path& folder) {
  Strings names;
  std::string listed_program;
  for (int rank = 0, ranks = CountContexts(folder); rank < ranks; ++rank) {
    const std::optional<TrialContext> context = OurContext(folder / ContextFileName(rank));
    if (!context) continue;
    names.push_back(ContextFileName(rank));
    if (std::exchange(listed_program, context->main_program) == context->main_program) continue;
    for (const FieldSpec& field : context->dataset.fields) {
      for (const DataFile& file : field.Files()) names.push_back(file.name);
    }
    if (context->weights.empty()) continue;
    names.push_back(context->weights);
    if (!fs::is_directory(folder / context->weights)) continue;
    for (const DeclaredVariable& variable : OpenPrograms(*context)->Variables())
      names.push_back(context->weights + "/" + variable.name);
  }
  return names;
}

// The result and logs of the trial that the folder holds, if it holds one.
Strings FilesOfLastRun(const fs::path& folder) {
  Strings names;
  const int ranks = CountContexts(folder);
  if (ranks > 0 && IsTrialResult(folder / kDefaultResultFile))
    names.emplace_back(kDefaultResultFile);
  for (int rank = 0; rank < ranks; ++rank) {
    if (IsRankLog(folder / LogFileName(rank), rank)) names.push_back(LogFileName(rank));
  }
  return names;
}

}  // namespace

void InstallTrial(const fs::path& staged, const Strings& names, const fs::path& folder) {
  Manifest manifest(folder);
  if (!manifest.exists()) {
    if (const Strings older = FilesByContexts(folder); !older.empty()) manifest.Adopt(older);
  }
  for (const std::string& name : names) manifest.RequireWritable(name);

  // The folder may be a search's or a training run's too, whose files stay.
  Strings old = FilesOfLastRun(folder);
  if (!old.empty()) manifest.Adopt(old);
  old.insert(old.end(), {"data", "weights", "weights.pdiparams"});
  for (const std::string& name : manifest.names()) {
    if (name.starts_with("profile_ctx.")) old.push_back(name);
  }
  // A folder that has rank 0's context is taken to be complete.
  manifest.Remove(ContextFileName(0));
  manifest.RemoveAll(old);

  manifest.ClaimAll(names);
  for (const std::string& name : names) {
    fs::create_directories(FolderOf(folder / name));
    fs::rename(staged / name, folder / name);
  }
}

}  // namespace shakedown
