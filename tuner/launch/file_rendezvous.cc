#include "tuner/launch/file_rendezvous.h"

#include <sys/stat.h>

#include <algorithm>
#include <thread>
#include "base/clock.h"
#include "base/file_lock.h"

namespace shakedown {
namespace {

// Shared while a rank joins a live run, and exclusive while one starts or ends a run. Nothing else
// takes it, so a suspended rank hardly ever holds up the others.
constexpr std::string_view kLock = "lock";
// How long another rank may take over something brief: holding the lock, or leaving a finished run.
constexpr double kJoiningSeconds = 10;
constexpr double kLeavingSeconds = 1;

// Empty if another holds the lock, or the file or its folder was removed meanwhile.
std::optional<FileLock> TryLock(const fs::path& path,
                                FileLock::Mode mode = FileLock::Mode::kExclusive) {
  try {
    return FileLock::Try(path, mode);
  } catch (const Error& error) {
    if (error.type() == ErrorType::kNotFound) return std::nullopt;
    throw;
  }
}

// Returns whether `attempt` succeeded in time.
bool KeepTrying(double seconds, const std::function<bool()>& attempt) {
  for (const double deadline = Now() + seconds; !attempt();) {
    if (Now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

// The store, with this rank as a member for as long as it lives.
class RendezvousFolder : public FolderStore {
 public:
  RendezvousFolder(fs::path result_file, int rank, const std::string& job);
  RendezvousFolder(const RendezvousFolder&) = delete;
  RendezvousFolder& operator=(const RendezvousFolder&) = delete;
  ~RendezvousFolder() override { Leave(); }

 private:
  enum class Attempt { kJoined, kLockedOut, kOccupied };

  // The result's key is the result file, which the run began by removing.
  fs::path FileOf(const std::string& key) const override {
    return key == RunConnection::kResultKey ? result_file_ : folder() / key;
  }

  Attempt TryJoin();
  Attempt JoinAsRank();
  // The last rank to leave removes the folder.
  void Leave() noexcept;
  bool AnyoneAlive() const;
  // For the end of a refusal, if the run that is in the way cannot be seen from this host.
  std::string Advice() const;
  // It needs the exclusive lock.
  void Clear() const;

  fs::path result_file_;
  int rank_;
  // A hash, since the job may be named by a secret token.
  std::string job_;
  FileLock alive_;
};

RendezvousFolder::RendezvousFolder(fs::path result_file, int rank, const std::string& job)
    : FolderStore(FolderOf(result_file) / ("." + result_file.filename().string() + ".run")),
      result_file_(std::move(result_file)),
      rank_(rank),
      job_(std::to_string(std::hash<std::string>()(job))) {
  Attempt last{};
  try {
    if (KeepTrying(kJoiningSeconds, [&] { return (last = TryJoin()) == Attempt::kJoined; })) return;
  } catch (const std::exception&) {
    // The destructor will not run, and the folder may have been made already.
    Leave();
    throw;
  }
  if (last == Attempt::kLockedOut) {
    Fail(ErrorType::kExecutionTimeout, "another rank holds {} and does not let go{}",
         (folder() / kLock).string(), Advice());
  }
  Fail(ErrorType::kAlreadyExists, "another run that writes {} has not ended{}",
       result_file_.string(), Advice());
}

void RendezvousFolder::Leave() noexcept {
  alive_ = {};
  try {
    if (fs::is_symlink(folder())) return;
    KeepTrying(kLeavingSeconds, [&] {
      if (AnyoneAlive()) return true;
      std::optional<FileLock> lock = TryLock(folder() / kLock);
      if (!lock || AnyoneAlive()) return false;
      Clear();
      // The lock goes last, since a newcomer may move in as soon as it is gone.
      fs::remove(folder() / kLock);
      lock.reset();
      fs::remove(folder());
      return true;
    });
  } catch (const std::exception&) {
    // Another rank has removed it, or the next run clears whatever is left.
  }
}

RendezvousFolder::Attempt RendezvousFolder::TryJoin() {
  if (mkdir(folder().c_str(), 0777) != 0 && errno != EEXIST)
    throw SystemError(errno, "cannot write in " + FolderOf(result_file_).string());
  Require(!fs::is_symlink(folder()), "{} is a link; remove it", folder().string());
  if (const auto shared = TryLock(folder() / kLock, FileLock::Mode::kShared);
      shared && AnyoneAlive())
    return ReadFile(folder() / "job") == job_ ? JoinAsRank() : Attempt::kOccupied;

  const std::optional<FileLock> exclusive = TryLock(folder() / kLock);
  if (!exclusive || AnyoneAlive()) return Attempt::kLockedOut;
  RemoveOldResult(result_file_);
  Clear();
  WriteFileAtomically(folder() / "job", job_);
  return JoinAsRank();
}

RendezvousFolder::Attempt RendezvousFolder::JoinAsRank() {
  if (!fs::exists(MemberFile(kJoined, rank_))) {
    // Locked before it counts as joined, or the rank would look dead for a moment.
    std::optional<FileLock> alive = TryLock(MemberFile(kAlive, rank_));
    if (!alive || !CreateFileAtomically(MemberFile(kJoined, rank_), "")) return Attempt::kOccupied;
    alive_ = *std::move(alive);
    return Attempt::kJoined;
  }
  if (FileLock::IsHeld(MemberFile(kAlive, rank_)) && !fs::exists(folder() / ReportKey(rank_))) {
    Fail(ErrorType::kAlreadyExists,
         "rank {} of a run that writes {} is running already; give another --result_filename{}",
         rank_, result_file_.string(), Advice());
  }
  return Attempt::kOccupied;
}

std::string RendezvousFolder::Advice() const {
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder(), gone)) {
    if (FileLock::Advice(entry.path()).empty()) continue;
    return fmt::format(
        " (the file system has no flock, and that run has a rank on another host; if it was "
        "killed, remove {})",
        folder().string());
  }
  return "";
}

void RendezvousFolder::Clear() const {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder())) {
    if (entry.path().filename() != kLock && entry.path() != FileLock::LinkOf(folder() / kLock))
      fs::remove_all(entry.path());
  }
}

bool RendezvousFolder::AnyoneAlive() const {
  return std::ranges::any_of(fs::directory_iterator(folder()), [](const auto& entry) {
    return entry.path().stem() == kAlive && FileLock::IsHeld(entry.path());
  });
}

}  // namespace

RunConnection JoinFileRendezvous(const fs::path& result_file, int rank, const std::string& job) {
  auto store = std::make_unique<RendezvousFolder>(result_file, rank, job);
  const fs::path folder = store->folder();
  return {nullptr, std::move(store), [folder] { return std::make_unique<FolderStore>(folder); },
          folder};
}

}  // namespace shakedown
