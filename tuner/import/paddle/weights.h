// Maps saved weights from their files, and matches them to a program's persistable variables by
// name. A record's data stays valid for as long as its SavedWeights lives. The files may lack some
// variables, so the caller must check that the rest are initialized.

#pragma once

#include <deque>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "graph/serialization.h"
#include "tuner/import/paddle/weight_file.h"

namespace shakedown {

bool IsPickleFile(const fs::path& file);
// The `.pdopt` that belongs to a `.pdparams`, or an empty path.
fs::path OptimizerStateBeside(const fs::path& params);

class SavedWeights {
 public:
  SavedWeights() = default;
  // `path` is a folder with a file per variable, or one file that holds, in the order of their
  // names, either all the persistable variables or just the parameters. It may also be a pickled
  // `.pdparams`, and then the `.pdopt` beside it is read too. Types are checked.
  SavedWeights(const fs::path& path, const std::vector<DeclaredVariable>& declared,
               bool may_hold_none = false);

  const std::map<std::string, WeightRecord>& by_name() const { return records_; }

 private:
  std::vector<WeightRecord> Open(const fs::path& file);
  void OpenPickle(const fs::path& file);

  std::vector<Mapping> files_;
  std::deque<std::string> copies_;
  std::map<std::string, WeightRecord> records_;
};

}  // namespace shakedown
