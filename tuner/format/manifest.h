// A manifest records the files that Shakedown wrote in a folder, which are the only ones that it
// may replace or delete there. Names are paths inside the folder. The record lists files and
// symbolic links, never folders, and nothing that is reached through a link is ours. The record is
// read once, so a caller that shares the folder must take its lock first.

#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"

namespace shakedown {

class Manifest {
 public:
  static constexpr const char* kFileName = ".shakedown-manifest";

  // Writes nothing. The folder need not exist.
  explicit Manifest(fs::path folder);

  const fs::path& folder() const { return folder_; }
  // Whether the folder has a record. One from release 0.1 has none; see Adopt.
  bool exists() const { return exists_; }
  const std::set<std::string>& names() const { return names_; }
  bool Owns(const fs::path& name) const;

  // Throws AlreadyExistsError, naming it, if something that is not ours is in the way of `name`.
  void RequireWritable(const fs::path& name) const;
  // Records files that are about to be written, so that a kill leaves none without an owner. If
  // one of them is not writable, it throws and records none.
  void ClaimAll(const std::vector<std::string>& names);
  // The same for one file. Makes the folders on the way, and returns the file's full path.
  fs::path Claim(const fs::path& name);
  // Claims the file and writes it atomically.
  void Write(const fs::path& name, std::string_view bytes);

  // Records those of `names` that exist. This is for a folder that was written before there were
  // manifests, which the caller has recognized by the content of its settings or context.
  void Adopt(const std::vector<std::string>& names);

  // Deletes our file `name`, or our files under the folder `name`, and the folders that this
  // empties. The user's files stay.
  void Remove(const fs::path& name);
  void RemoveAll(const std::vector<std::string>& names);

 private:
  std::string Normalized(const fs::path& name) const;
  // The first folder on the way to `name` that is a file or a link instead; empty if none is.
  fs::path BlockedAt(const fs::path& name) const;
  void Delete(const fs::path& name) const;
  void Save();

  fs::path folder_;
  std::set<std::string> names_;
  bool exists_ = false;
};

}  // namespace shakedown
