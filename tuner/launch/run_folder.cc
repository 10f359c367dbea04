#include "tuner/launch/run_folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <thread>
#include "base/clock.h"

namespace shakedown {
namespace {

constexpr std::string_view kAlive = "alive";
constexpr std::string_view kJoined = "joined";
constexpr std::string_view kReport = "report";
constexpr std::string_view kTroubleFile = "trouble";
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

}  // namespace

RunFolder::RunFolder(fs::path result_file, int rank, int world_size, const std::string& job)
    : result_file_(std::move(result_file)),
      folder_(FolderOf(result_file_) / ("." + result_file_.filename().string() + ".run")),
      rank_(rank),
      job_(std::to_string(std::hash<std::string>()(job))),
      reports_(std::max(world_size, rank + 1)) {
  Attempt last{};
  if (KeepTrying(kJoiningSeconds, [&] { return (last = TryJoin()) == Attempt::kJoined; })) return;
  if (last == Attempt::kLockedOut) {
    Fail(ErrorType::kExecutionTimeout, "another rank holds {} and does not let go{}",
         (folder_ / kLock).string(), Advice());
  }
  Fail(ErrorType::kAlreadyExists, "another run that writes {} has not ended{}",
       result_file_.string(), Advice());
}

RunFolder::~RunFolder() {
  alive_ = {};
  try {
    KeepTrying(kLeavingSeconds, [&] {
      if (AnyoneAlive()) return true;
      std::optional<FileLock> lock = TryLock(folder_ / kLock);
      if (!lock || AnyoneAlive()) return false;
      Clear();
      // The lock goes last, since a newcomer may move in as soon as it is gone.
      fs::remove(folder_ / kLock);
      lock.reset();
      fs::remove(folder_);
      return true;
    });
  } catch (const std::exception&) {
    // Another rank has removed it, or the next run clears whatever is left.
  }
}

RunFolder::Attempt RunFolder::TryJoin() {
  if (mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST)
    throw SystemError(errno, "cannot write in " + FolderOf(result_file_).string());
  Require(!fs::is_symlink(folder_), "{} is a link; remove it", folder_.string());
  if (const auto shared = TryLock(folder_ / kLock, FileLock::Mode::kShared);
      shared && AnyoneAlive())
    return ReadFile(folder_ / "job") == job_ ? JoinAsRank() : Attempt::kOccupied;

  const std::optional<FileLock> exclusive = TryLock(folder_ / kLock);
  if (!exclusive || AnyoneAlive()) return Attempt::kLockedOut;
  RemoveOldResult(result_file_);
  Clear();
  WriteFileAtomically(folder_ / "job", job_);
  WriteFileAtomically(folder_ / "token", RandomToken());
  return JoinAsRank();
}

RunFolder::Attempt RunFolder::JoinAsRank() {
  if (!HasJoined(rank_)) {
    // Locked before it counts as joined, or the rank would look dead for a moment.
    std::optional<FileLock> alive = TryLock(FileOf(kAlive, rank_));
    if (!alive || !CreateFileAtomically(FileOf(kJoined, rank_), "")) return Attempt::kOccupied;
    alive_ = *std::move(alive);
    token_ = ReadFile(folder_ / "token");
    return Attempt::kJoined;
  }
  if (FileLock::IsHeld(FileOf(kAlive, rank_)) && !fs::exists(FileOf(kReport, rank_))) {
    Fail(ErrorType::kAlreadyExists,
         "rank {} of a run that writes {} is running already; give another --result_filename{}",
         rank_, result_file_.string(), Advice());
  }
  return Attempt::kOccupied;
}

fs::path RunFolder::FileOf(std::string_view kind, int rank) const {
  return folder_ / fmt::format("{}.{}", kind, rank);
}

std::string RunFolder::Advice() const {
  std::error_code gone;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_, gone)) {
    if (FileLock::Advice(entry.path()).empty()) continue;
    return fmt::format(
        " (the file system has no flock, and that run has a rank on another host; if it was "
        "killed, remove {})",
        folder_.string());
  }
  return "";
}

void RunFolder::Clear() const {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename() != kLock && entry.path() != FileLock::LinkOf(folder_ / kLock))
      fs::remove_all(entry.path());
  }
}

bool RunFolder::AnyoneAlive() const {
  return std::ranges::any_of(fs::directory_iterator(folder_), [](const auto& entry) {
    return entry.path().stem() == kAlive && FileLock::IsHeld(entry.path());
  });
}

std::unique_ptr<Store> RunFolder::OpenStore() const {
  return std::make_unique<FolderStore>(folder_);
}

std::string RunFolder::Propose(const std::string& terms) {
  CreateFileAtomically(folder_ / "terms", terms);
  return ReadFile(folder_ / "terms");
}

void RunFolder::Post(const RankReport& report) {
  WriteFileAtomically(FileOf(kReport, rank_), Serialize(report));
  if (report.ending != RankReport::Ending::kFinished)
    CreateFileAtomically(folder_ / kTroubleFile, "");
}

bool RunFolder::HasJoined(int rank) { return fs::exists(FileOf(kJoined, rank)); }

// In this order, since a rank posts its report before it lets go of its lock.
bool RunFolder::HasVanished(int rank) const {
  return !FileLock::IsHeld(FileOf(kAlive, rank)) && !fs::exists(FileOf(kReport, rank));
}

// Each rank watches only the next that is alive, and tells the others by its own report.
bool RunFolder::Troubled() {
  if (fs::exists(folder_ / kTroubleFile) || Concluded()) return true;
  const int ranks = static_cast<int>(reports_.size());
  for (int next = (rank_ + 1) % ranks; next != rank_; next = (next + 1) % ranks) {
    if (!HasJoined(next)) continue;
    if (HasVanished(next)) return true;
    if (FileLock::IsHeld(FileOf(kAlive, next))) return false;
  }
  return false;
}

const Reports& RunFolder::Collect() {
  for (int rank = 0; rank < std::ssize(reports_); ++rank) {
    if (reports_[rank] || !HasJoined(rank)) continue;
    if (HasVanished(rank)) {
      reports_[rank] = Vanished(rank);
    } else if (fs::exists(FileOf(kReport, rank))) {
      reports_[rank] = ParseRankReport(ReadFile(FileOf(kReport, rank)));
    }
  }
  return reports_;
}

// The run began by removing the old result.
bool RunFolder::Concluded() { return fs::exists(result_file_); }

std::string RunFolder::Publish(const std::function<std::string()>& make_result) {
  if (!Concluded()) {
    std::string result = make_result();
    if (CreateFileAtomically(result_file_, result)) return result;
  }
  return ReadFile(result_file_);
}

}  // namespace shakedown
