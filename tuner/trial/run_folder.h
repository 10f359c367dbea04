#pragma once

#include <functional>
#include <string>

#include "graph/files.h"
#include "tuner/trial/verdict.h"

namespace shakedown {

// Where the supervisors of one run meet: a hidden folder beside the result file, which the last to
// leave removes. Each holds a file lock while it lives, so a killed one is seen to be gone.
class RunFolder {
 public:
  // The first to come to a folder with no live run removes the old result and starts a new run.
  // Throws AlreadyExistsError if this rank is already running there.
  RunFolder(fs::path result_file, int rank, int world_size);
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder();

  // Also for what the workers of the run pass to each other.
  const fs::path& path() const { return folder_; }
  const std::string& token() const { return token_; }

  // Refuses terms other than those of the first rank that gave any.
  void Agree(const std::string& terms) const;
  void Post(const RankReport& report) const;
  // The reports so far. A rank that joined and vanished without one is given a failure.
  const Reports& Collect();

  bool Published() const;
  // Writes the result unless another rank has, and returns the one that stands.
  std::string Publish(const std::function<std::string()>& make_result) const;

 private:
  bool TryJoin();
  fs::path FileOf(std::string_view kind, int rank) const;
  Descriptor LockOutOthers() const;
  // These two need the lock.
  bool AnyoneAlive() const;
  void Clear() const;

  fs::path result_file_;
  fs::path folder_;
  int rank_;
  std::string token_;
  Descriptor alive_;
  Reports reports_;
};

}  // namespace shakedown
