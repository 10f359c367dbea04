#include "tuner/check/check_target.h"

#include <algorithm>
#include <set>

#include "base/strings.h"
#include "tuner/check/paddle_model.h"
#include "tuner/import/torch/import_archive.h"

namespace shakedown {
namespace {

bool IsContextFile(const fs::path& file) {
  return file.stem() == "profile_ctx" && file.has_extension() &&
         ParseInt(file.extension().string().substr(1)).has_value();
}

// Without a slash at the end. A `..` stays, since it may follow a link.
fs::path Tidied(const fs::path& path) {
  fs::path tidy;
  for (const fs::path& part : path) {
    if (!part.empty() && part != ".") tidy /= part;
  }
  return tidy.empty() && !path.empty() ? "." : tidy;
}

struct Listing {
  std::vector<fs::path> folders;
  std::vector<fs::path> programs;
  std::vector<fs::path> archives;
  bool has_context = false;

  explicit Listing(const fs::path& folder) {
    std::error_code failure;
    const fs::directory_iterator entries(folder, failure);
    if (failure) throw SystemError(failure.value(), "cannot list " + folder.string());
    for (const fs::directory_entry& entry : entries) {
      const fs::path path = Tidied(entry.path());
      if (path.filename().string().starts_with('.')) continue;
      if (entry.is_directory(failure)) {
        folders.push_back(path);
      } else if (IsContextFile(path)) {
        has_context = true;
      } else if (IsTorchArchive(path)) {
        archives.push_back(path);
      } else if (IsPaddleProgram(path)) {
        programs.push_back(path);
      }
    }
    std::ranges::sort(folders);
    std::ranges::sort(programs);
    std::ranges::sort(archives);
  }
};

class TargetFinder {
 public:
  void Search(const fs::path& path) {
    try {
      std::error_code failure;
      const fs::file_status status = fs::status(path, failure);
      if (failure) throw SystemError(failure.value(), "cannot open " + path.string());
      if (fs::is_directory(status)) {
        if (!Descend(path))
          Fail(ErrorType::kNotFound,
               "it holds no saved trial or Paddle program, and no .pt2 archive");
      } else if (IsContextFile(path)) {
        Add({.path = FolderOf(path), .is_trial = true});
      } else {
        const std::vector<fs::path> programs = Listing(FolderOf(path)).programs;
        Add({.path = path, .alone = programs.empty() || programs == std::vector{path}});
      }
    } catch (...) {
      targets_.push_back({.path = path, .fault = CurrentError()});
    }
  }

  std::vector<CheckTarget> Take() { return std::move(targets_); }

 private:
  void Add(CheckTarget target) {
    // Two links to one program are two models, each with the weights beside it.
    const fs::path identity = target.is_trial
                                  ? fs::canonical(target.path)
                                  : fs::canonical(FolderOf(target.path)) / target.path.filename();
    if (added_.insert(identity).second) targets_.push_back(std::move(target));
  }

  // Returns whether it leads to any target.
  bool Descend(const fs::path& folder) {
    const auto [visit, is_first] = fruitful_.try_emplace(fs::canonical(folder), false);
    if (!is_first) return visit->second;
    const Listing listing(folder);
    bool found = listing.has_context || !listing.programs.empty() || !listing.archives.empty();
    if (listing.has_context) Add({.path = folder, .is_trial = true});
    for (const fs::path& program : listing.programs)
      Add({.path = program, .alone = listing.programs.size() == 1});
    for (const fs::path& archive : listing.archives) Add({.path = archive});
    for (const fs::path& inner : listing.folders) {
      try {
        found |= Descend(inner);
      } catch (...) {
        targets_.push_back({.path = inner, .fault = CurrentError()});
        found = true;
      }
    }
    return visit->second = found;
  }

  std::vector<CheckTarget> targets_;
  std::set<fs::path> added_;
  std::map<fs::path, bool> fruitful_;
};

}  // namespace

std::vector<CheckTarget> FindTargets(const std::vector<fs::path>& paths) {
  TargetFinder finder;
  for (const fs::path& path : paths) finder.Search(Tidied(path));
  return finder.Take();
}

bool IsWithin(const fs::path& path, const fs::path& folder) {
  const fs::path inside = fs::absolute(path).lexically_normal().lexically_relative(
      fs::absolute(folder).lexically_normal());
  return !inside.empty() && *inside.begin() != "..";
}

}  // namespace shakedown
