#include <algorithm>
#include <utility>

#include "dataloader/dataset.h"
#include "tuner/pack/pack.h"
#include "tuner/pack/trial_folder.h"
#include "tuner/trial/loaded_trial.h"

namespace shakedown {
namespace {

void CopyIn(const fs::path& from, const fs::path& to) {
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

// Hard-links `to` to a file `name` of one of the trials in `trials`, if one has just these bytes.
bool LinkToTwin(const fs::path& trials, const std::string& name, std::string_view bytes,
                const fs::path& to) {
  std::vector<fs::path> compared;
  std::error_code failure;
  for (const fs::directory_entry& trial : fs::directory_iterator(trials, failure)) {
    const fs::path twin = trial.path() / name;
    if (!fs::is_regular_file(fs::symlink_status(twin, failure)) ||
        fs::file_size(twin, failure) != bytes.size())
      continue;
    const auto is_twin = [&](const fs::path& file) { return fs::equivalent(file, twin, failure); };
    if (std::ranges::any_of(compared, is_twin)) continue;
    compared.push_back(twin);
    if (Mapping::OfFile(twin).text() != bytes) continue;
    fs::create_hard_link(twin, to, failure);
    if (!failure) return true;
  }
  return false;
}

std::optional<std::string> WriteInto(const TrialDraft& draft, const fs::path& folder,
                                     const OpRegistry& registry) {
  const ScratchFolder staged(folder, ".pack-");
  std::vector<std::string> names;
  const auto add = [&](const std::string& name, const std::function<void(const fs::path&)>& write) {
    const fs::path file = PathInside(staged.path(), names.emplace_back(name));
    fs::create_directories(file.parent_path());
    std::error_code refused;
    if (!draft.linked_to.empty()) fs::create_hard_link(draft.linked_to / name, file, refused);
    if (draft.linked_to.empty() || refused) write(file);
  };
  for (const auto& entry : draft.files) {
    add(entry.first, [&](const fs::path& file) {
      if (draft.refers_to_files) return fs::create_symlink(fs::absolute(entry.second), file);
      const Mapping bytes = Mapping::OfFile(entry.second);
      if (!LinkToTwin(draft.shares_files_in, entry.first, bytes.text(), file))
        CopyIn(entry.second, file);
    });
  }
  for (const auto& entry : draft.made_files) {
    add(entry.first, [&](const fs::path& file) {
      const std::string bytes = entry.second();
      if (!LinkToTwin(draft.shares_files_in, entry.first, bytes, file))
        WriteFileAtomically(file, bytes);
    });
  }
  std::optional<std::string> obstacle = WhyItCannotRun(draft, staged.path(), registry);

  // Rank 0's context is installed last, so a folder that has it is complete.
  for (int rank = draft.context.world_size - 1; rank >= 0; --rank) {
    WriteFileAtomically(staged.path() / names.emplace_back(ContextFileName(rank)),
                        Serialize(draft.ContextOf(rank)));
  }
  InstallTrial(staged.path(), names, folder);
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
    return WriteInto(draft, folder, registry);
  } catch (...) {
    std::error_code not_empty;
    if (created) fs::remove(folder, not_empty);
    throw;
  }
}

}  // namespace shakedown
