#include "tuner/trial/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

namespace shakedown {
namespace {

constexpr std::string_view kAlive = "alive";
constexpr std::string_view kReport = "report";
constexpr std::string_view kTrouble = "trouble";
// Shared while a rank joins a live run, and exclusive while one starts or ends a run. Nothing else
// takes it, so a suspended rank hardly ever holds up the others.
constexpr std::string_view kLock = "lock";
// How long another rank may take over something brief: holding the lock, or leaving a finished run.
constexpr double kJoiningSeconds = 10;
constexpr double kLeavingSeconds = 1;

bool IsLocked(const fs::path& file) {
  const Descriptor probe(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return probe.number() >= 0 && flock(probe.number(), LOCK_SH | LOCK_NB) != 0;
}

// Empty if another holds the lock, or the file or its folder was removed meanwhile.
std::optional<Descriptor> TryLock(const fs::path& path, int kind) {
  Descriptor file(open(path.c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666));
  struct stat status {};
  if (file.number() < 0 || flock(file.number(), kind | LOCK_NB) != 0 ||
      fstat(file.number(), &status) != 0) {
    if (errno == ENOENT || errno == EWOULDBLOCK) return std::nullopt;
    throw SystemError(errno, "cannot lock " + path.string());
  }
  if (status.st_nlink == 0) return std::nullopt;
  return file;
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

RunFolder::RunFolder(fs::path result_file, int rank, int world_size, std::string job)
    : result_file_(std::move(result_file)),
      folder_(FolderOf(result_file_) / ("." + result_file_.filename().string() + ".run")),
      rank_(rank),
      job_(std::move(job)),
      reports_(std::max(world_size, rank + 1)) {
  Attempt last{};
  if (KeepTrying(kJoiningSeconds, [&] { return (last = TryJoin()) == Attempt::kJoined; })) return;
  if (last == Attempt::kLockedOut) {
    Fail(ErrorType::kExecutionTimeout, "another rank holds {} and does not let go",
         (folder_ / kLock).string());
  }
  Fail(ErrorType::kAlreadyExists, "another run that writes {} has not ended",
       result_file_.string());
}

RunFolder::~RunFolder() {
  alive_ = {};
  try {
    KeepTrying(kLeavingSeconds, [&] {
      if (AnyoneAlive()) return true;
      const std::optional<Descriptor> lock = TryLock(folder_ / kLock, LOCK_EX);
      if (!lock || AnyoneAlive()) return false;
      Clear();
      // The lock goes last, since a newcomer may move in as soon as it is gone.
      fs::remove(folder_ / kLock);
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
  if (const auto shared = TryLock(folder_ / kLock, LOCK_SH); shared && AnyoneAlive())
    return ReadFile(folder_ / "job") == job_ ? TakeSeat() : Attempt::kOccupied;

  const std::optional<Descriptor> exclusive = TryLock(folder_ / kLock, LOCK_EX);
  if (!exclusive || AnyoneAlive()) return Attempt::kLockedOut;
  RemoveOldResult(result_file_);
  Clear();
  WriteFileAtomically(folder_ / "job", job_);
  WriteFileAtomically(folder_ / "token", RandomToken());
  return TakeSeat();
}

RunFolder::Attempt RunFolder::TakeSeat() {
  // Locked before it has its name, or the rank would look dead for a moment.
  const fs::path draft = folder_ / RandomToken();
  Descriptor alive = TryLock(draft, LOCK_EX).value();
  if (RenameUnlessPresent(draft, FileOf(kAlive, rank_))) {
    alive_ = std::move(alive);
    token_ = ReadFile(folder_ / "token");
    return Attempt::kJoined;
  }
  if (IsLocked(FileOf(kAlive, rank_)) && !fs::exists(FileOf(kReport, rank_))) {
    Fail(ErrorType::kAlreadyExists,
         "rank {} of a run that writes {} is running already; give another --result_filename",
         rank_, result_file_.string());
  }
  return Attempt::kOccupied;
}

fs::path RunFolder::FileOf(std::string_view kind, int rank) const {
  return folder_ / fmt::format("{}.{}", kind, rank);
}

void RunFolder::Clear() const {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename() != kLock) fs::remove_all(entry.path());
  }
}

bool RunFolder::AnyoneAlive() const {
  return std::ranges::any_of(fs::directory_iterator(folder_), [](const auto& entry) {
    return entry.path().stem() == kAlive && IsLocked(entry.path());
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
  if (report.ending != RankReport::Ending::kFinished) CreateFileAtomically(folder_ / kTrouble, "");
}

bool RunFolder::HasJoined(int rank) { return fs::exists(FileOf(kAlive, rank)); }

// In this order, since a rank posts its report before it lets go of its lock.
bool RunFolder::HasVanished(int rank) const {
  return !IsLocked(FileOf(kAlive, rank)) && !fs::exists(FileOf(kReport, rank));
}

// Each rank watches only the next that is alive, and tells the others by its own report.
bool RunFolder::Troubled() {
  if (fs::exists(folder_ / kTrouble) || Concluded()) return true;
  const int ranks = static_cast<int>(reports_.size());
  for (int next = (rank_ + 1) % ranks; next != rank_; next = (next + 1) % ranks) {
    if (!HasJoined(next)) continue;
    if (HasVanished(next)) return true;
    if (IsLocked(FileOf(kAlive, next))) return false;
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
