#include "dataloader/dataset.h"
#include "tuner/launch/saved_trial.h"
#include "tuner/pack/pack.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

void CopyIn(const fs::path& from, const fs::path& to) {
  // Opened first for its clear errors.
  Mapping::OfFile(from);
  fs::copy_file(from, to);
  fs::permissions(to, fs::perms::owner_write, fs::perm_options::add);
}

std::optional<std::string> WhyItCannotRun(const TrialDraft& draft, const fs::path& folder,
                                          const OpRegistry& registry) {
  try {
    std::string checked;
    for (int rank = 0; rank < draft.context.world_size; ++rank) {
      const TrialContext context = draft.ContextOf(rank);
      if (std::exchange(checked, context.main_program) == context.main_program) continue;
      // Data is checked where the user keeps it, so that messages name their file.
      const Dataset dataset(LoadTrial(context, folder, registry).dataset, context.seed,
                            [&](const std::string& file) { return draft.files.at(file); });
    }
    return std::nullopt;
  } catch (const Error& error) {
    if (error.type() != ErrorType::kUnimplemented) throw;
    return error.what();
  }
}

// A link on the way goes in the file's place, since what it leads to is not the trial's.
void RemoveFile(const fs::path& folder, const fs::path& name) {
  fs::path place = folder;
  for (const fs::path& part : name) {
    place /= part;
    if (!fs::is_directory(fs::symlink_status(place))) return static_cast<void>(fs::remove(place));
  }
}

void Install(const fs::path& staged, const std::vector<std::string>& names, const fs::path& folder,
             bool overwrite) {
  for (const std::string& name : names) {
    if (overwrite || !fs::exists(folder / name)) continue;
    Fail(ErrorType::kAlreadyExists, "{} exists already; choose another --out, or add --overwrite",
         (folder / name).string());
  }
  if (CountContexts(folder) > 0) {
    const fs::path root = fs::canonical(folder);
    for (const fs::path& old : SavedTrial::Find(root).files)
      RemoveFile(root, old.lexically_relative(root));
  }
  for (const std::string& name : names) {
    if (overwrite) RemoveFile(folder, name);
    fs::create_directories((folder / name).parent_path());
    fs::rename(staged / name, folder / name);
  }
}

std::optional<std::string> WriteInto(const TrialDraft& draft, const fs::path& folder,
                                     bool overwrite, const OpRegistry& registry) {
  const ScratchFolder staged(folder, ".pack-");
  std::vector<std::string> names;
  const auto add = [&](const std::string& name, const std::function<void(const fs::path&)>& write) {
    const fs::path file = PathInside(staged.path(), names.emplace_back(name));
    fs::create_directories(file.parent_path());
    std::error_code refused;
    if (!draft.linked_to.empty()) fs::create_hard_link(draft.linked_to / name, file, refused);
    if (draft.linked_to.empty() || refused) write(file);
  };
  for (const auto& entry : draft.files)
    add(entry.first, [&](const fs::path& file) {
      draft.refers_to_files ? fs::create_symlink(fs::absolute(entry.second), file)
                            : CopyIn(entry.second, file);
    });
  for (const auto& entry : draft.made_files) {
    add(entry.first, [&](const fs::path& file) { WriteFileAtomically(file, entry.second()); });
  }
  std::optional<std::string> obstacle = WhyItCannotRun(draft, staged.path(), registry);

  // Rank 0's context is installed last, so a folder that has it is complete.
  for (int rank = draft.context.world_size - 1; rank >= 0; --rank) {
    WriteFileAtomically(staged.path() / names.emplace_back(ContextFileName(rank)),
                        Serialize(draft.ContextOf(rank)));
  }
  Install(staged.path(), names, folder, overwrite);
  return obstacle;
}

}  // namespace

TrialContext TrialDraft::ContextOf(int rank) const {
  TrialContext own = context;
  own.rank = rank;
  if (complete) complete(own);
  return own;
}

std::optional<std::string> SaveTrial(const TrialDraft& draft, const fs::path& folder,
                                     bool overwrite, const OpRegistry& registry) {
  if (!overwrite && CountContexts(folder) > 0) {
    Fail(ErrorType::kAlreadyExists,
         "{} holds a saved trial already; choose another --out, or add --overwrite",
         folder.string());
  }
  const bool created = fs::create_directories(folder);
  try {
    return WriteInto(draft, folder, overwrite, registry);
  } catch (...) {
    std::error_code not_empty;
    if (created) fs::remove(folder, not_empty);
    throw;
  }
}

}  // namespace shakedown
