#include "tuner/format/manifest.h"

#include <fcntl.h>
#include <unistd.h>

#include <iomanip>
#include <sstream>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace shakedown {
namespace {

// A quoted name per line follows. It is not JSON because a file's name need not be UTF-8.
constexpr std::string_view kHeader =
    "Shakedown manifest 1. Shakedown replaces or deletes only the files below, which it wrote.\n";

// A dangling link is present too.
bool IsPresent(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

bool IsRealFolder(const fs::path& path) {
  std::error_code absent;
  return fs::is_directory(fs::symlink_status(path, absent));
}

[[noreturn]] void FailInTheWay(const fs::path& path) {
  Fail(ErrorType::kAlreadyExists,
       "{} exists already, and Shakedown did not write it; move it, or choose another --out",
       path.string());
}

}  // namespace

Manifest::Manifest(fs::path folder) : folder_(std::move(folder)) {
  const fs::path file = folder_ / kFileName;
  if (!IsPresent(file)) return;
  if (fs::is_symlink(file)) FailInTheWay(file);
  const std::string text = ReadFile(file);
  if (!text.starts_with(kHeader)) FailInTheWay(file);
  exists_ = true;
  std::istringstream lines(text.substr(kHeader.size()));
  Within(file.string(), [&] {
    for (std::string name; lines >> std::quoted(name);) names_.insert(Normalized(name));
  });
}

bool Manifest::Owns(const fs::path& name) const {
  return names_.contains(Normalized(name)) && BlockedAt(name).empty() &&
         !IsRealFolder(folder_ / name);
}

void Manifest::RequireWritable(const fs::path& name) const {
  const fs::path normal = Normalized(name);
  if (const fs::path blocked = BlockedAt(normal); !blocked.empty()) FailInTheWay(blocked);
  if (IsPresent(folder_ / normal) && !Owns(normal)) FailInTheWay(folder_ / normal);
}

void Manifest::ClaimAll(const std::vector<std::string>& names) {
  for (const std::string& name : names) RequireWritable(name);
  const size_t before = names_.size();
  for (const std::string& name : names) names_.insert(Normalized(name));
  if (names_.size() != before) Save();
}

fs::path Manifest::Claim(const fs::path& name) {
  ClaimAll({name.string()});
  fs::path file = folder_ / Normalized(name);
  fs::create_directories(FolderOf(file));
  return file;
}

void Manifest::Write(const fs::path& name, std::string_view bytes) {
  const fs::path file = Claim(name);
  // The write would otherwise replace the link's target.
  if (fs::is_symlink(file)) fs::remove(file);
  WriteFileAtomically(file, bytes);
}

void Manifest::Adopt(const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    const std::string normal = Normalized(name);
    const fs::path file = folder_ / normal;
    if (BlockedAt(normal).empty() && IsPresent(file) && !IsRealFolder(file)) names_.insert(normal);
  }
  Save();
}

void Manifest::Remove(const fs::path& name) { RemoveAll({name.string()}); }

void Manifest::RemoveAll(const std::vector<std::string>& names) {
  std::set<std::string> removed;
  for (const std::string& name : names) {
    const std::string normal = Normalized(name);
    if (names_.contains(normal)) removed.insert(normal);
    const std::string prefix = normal + "/";
    for (auto below = names_.lower_bound(prefix);
         below != names_.end() && below->starts_with(prefix); ++below) {
      removed.insert(*below);
    }
  }
  // The files go before their names do, so that a kill leaves none without an owner.
  for (const std::string& name : removed) {
    if (Owns(name)) Delete(name);
    names_.erase(name);
  }
  if (!removed.empty()) Save();
}

std::string Manifest::Normalized(const fs::path& name) const {
  PathInside(folder_, name);
  std::string normal = name.lexically_normal();
  if (normal.ends_with('/')) normal.pop_back();
  return normal;
}

fs::path Manifest::BlockedAt(const fs::path& name) const {
  fs::path place = folder_;
  for (const fs::path& part : name.parent_path()) {
    place /= part;
    if (IsPresent(place) && !IsRealFolder(place)) return place;
  }
  return {};
}

void Manifest::Delete(const fs::path& name) const {
  fs::remove(folder_ / name);
  for (fs::path parent = name.parent_path(); !parent.empty(); parent = parent.parent_path()) {
    if (rmdir((folder_ / parent).c_str()) != 0) break;
  }
}

void Manifest::Save() {
  std::ostringstream text;
  text << kHeader;
  for (const std::string& name : names_) text << std::quoted(name) << '\n';
  fs::create_directories(folder_);
  const fs::path file = folder_ / kFileName;
  WriteFileAtomically(file, text.str());
  // The record must outlast a power failure if the files do. Some file systems cannot sync, and
  // the worst that follows is a refusal.
  fsync(Descriptor::Open(file, O_RDONLY).number());
  exists_ = true;
}

}  // namespace shakedown
