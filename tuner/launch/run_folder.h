#pragma once

#include "base/file_lock.h"
#include "tuner/launch/meeting.h"

namespace shakedown {

// A meeting in a hidden folder beside the result file, which the last to leave removes. Each rank
// holds a file lock while it lives, so a killed one is seen to be gone.
class RunFolder : public Meeting {
 public:
  // The first to come to a folder with no live run removes the old result and starts a new run.
  // Throws AlreadyExistsError if this rank is already running there, or a run of another `job` is,
  // and ExecutionTimeoutError if a rank was suspended as it started the run.
  RunFolder(fs::path result_file, int rank, int world_size, const std::string& job = "");
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  ~RunFolder() override;

  const fs::path& path() const override { return folder_; }
  const std::string& token() const override { return token_; }
  std::unique_ptr<Store> OpenStore() const override;

  std::string Propose(const std::string& terms) override;
  void Post(const RankReport& report) override;
  bool Troubled() override;
  const Reports& Collect() override;
  bool HasJoined(int rank) override;
  bool Concluded() override;
  std::string Publish(const std::function<std::string()>& make_result) override;

 private:
  enum class Attempt { kJoined, kLockedOut, kOccupied };

  Attempt TryJoin();
  Attempt JoinAsRank();
  fs::path FileOf(std::string_view kind, int rank) const;
  bool HasVanished(int rank) const;
  bool AnyoneAlive() const;
  // For the end of a refusal, if the run that is in the way cannot be seen from this host.
  std::string Advice() const;
  // It needs the exclusive lock.
  void Clear() const;

  fs::path result_file_;
  fs::path folder_;
  int rank_;
  // A hash, since the job may be named by a secret token.
  std::string job_;
  std::string token_;
  FileLock alive_;
  Reports reports_;
};

}  // namespace shakedown
