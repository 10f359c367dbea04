#include "tuner/trial/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

namespace shakedown {
namespace {

constexpr std::string_view kAlive = "alive";
constexpr std::string_view kLock = "lock";
// How long another rank may take over something brief: holding the lock, or leaving a finished run.
constexpr double kPatienceSeconds = 10;

bool IsLocked(const fs::path& file) {
  const Descriptor probe(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return probe.number() >= 0 && flock(probe.number(), LOCK_SH | LOCK_NB) != 0;
}

// Empty if another holds the lock, or the file or its folder was removed meanwhile.
std::optional<Descriptor> TryLock(const fs::path& path) {
  Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  struct stat status {};
  if (file.number() < 0 || flock(file.number(), LOCK_EX | LOCK_NB) != 0 ||
      fstat(file.number(), &status) != 0) {
    if (errno == ENOENT || errno == EWOULDBLOCK) return std::nullopt;
    throw SystemError(errno, "cannot lock " + path.string());
  }
  if (status.st_nlink == 0) return std::nullopt;
  return file;
}

// Returns whether `attempt` succeeded in time.
bool KeepTrying(const std::function<bool()>& attempt) {
  for (const double deadline = Now() + kPatienceSeconds; !attempt();) {
    if (Now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(200));
  }
  return true;
}

}  // namespace

RunFolder::RunFolder(fs::path result_file, int rank, int world_size)
    : result_file_(std::move(result_file)),
      folder_(FolderOf(result_file_) / ("." + result_file_.filename().string() + ".run")),
      rank_(rank),
      reports_(std::max(world_size, rank + 1)) {
  if (!KeepTrying([&] { return TryJoin(); })) {
    Fail(ErrorType::kAlreadyExists, "an earlier run that writes {} has not ended",
         result_file_.string());
  }
}

RunFolder::~RunFolder() {
  try {
    const Descriptor lock = LockOutOthers();
    alive_ = {};
    if (AnyoneAlive()) return;
    Clear();
    // The lock goes last, since a newcomer may move in as soon as it is gone.
    fs::remove(folder_ / kLock);
    fs::remove(folder_);
  } catch (const std::exception&) {
    // The next run clears whatever is left.
  }
}

bool RunFolder::TryJoin() {
  const Descriptor lock = LockOutOthers();
  if (!AnyoneAlive()) {
    Require(!fs::is_directory(result_file_) && !fs::is_other(result_file_),
            "{} cannot be the result: it is not a regular file", result_file_.string());
    fs::remove(result_file_);
    Clear();
    std::random_device entropy;
    WriteFileAtomically(folder_ / "token", fmt::format("{:08x}{:08x}", entropy(), entropy()));
  } else if (fs::exists(FileOf(kAlive, rank_))) {
    if (IsLocked(FileOf(kAlive, rank_)) && !fs::exists(FileOf("report", rank_))) {
      Fail(ErrorType::kAlreadyExists,
           "rank {} of a run that writes {} is running already; give another --result_filename",
           rank_, result_file_.string());
    }
    return false;
  }
  token_ = ReadFile(folder_ / "token");
  alive_ = TryLock(FileOf(kAlive, rank_)).value();
  return true;
}

fs::path RunFolder::FileOf(std::string_view kind, int rank) const {
  return folder_ / fmt::format("{}.{}", kind, rank);
}

Descriptor RunFolder::LockOutOthers() const {
  std::optional<Descriptor> lock;
  const auto attempt = [&] {
    if (mkdir(folder_.c_str(), 0777) != 0 && errno != EEXIST) {
      throw SystemError(errno, "cannot write in " + FolderOf(result_file_).string());
    }
    return (lock = TryLock(folder_ / kLock)).has_value();
  };
  if (!KeepTrying(attempt)) {
    Fail(ErrorType::kExecutionTimeout, "another rank holds {} and does not let go",
         (folder_ / kLock).string());
  }
  return *std::move(lock);
}

void RunFolder::Clear() const {
  for (const fs::directory_entry& entry : fs::directory_iterator(folder_)) {
    if (entry.path().filename() != kLock) fs::remove_all(entry.path());
  }
}

void RunFolder::Agree(const std::string& terms) const {
  const Descriptor lock = LockOutOthers();
  const fs::path file = folder_ / "terms";
  if (!fs::exists(file)) return WriteFileAtomically(file, terms);
  Require(ReadFile(file) == terms, "the ranks are not of one run: rank {} has {}, and another {}",
          rank_, terms, ReadFile(file));
}

bool RunFolder::AnyoneAlive() const {
  return std::ranges::any_of(fs::directory_iterator(folder_), [](const auto& entry) {
    return entry.path().stem() == kAlive && IsLocked(entry.path());
  });
}

void RunFolder::Post(const RankReport& report) const {
  WriteFileAtomically(FileOf("report", rank_), Serialize(report));
}

const Reports& RunFolder::Collect() {
  const Descriptor lock = LockOutOthers();
  for (int rank = 0; rank < std::ssize(reports_); ++rank) {
    if (reports_[rank] || !fs::exists(FileOf(kAlive, rank))) continue;
    // Asked first, since a rank posts its report before it lets go of its lock.
    const bool alive = IsLocked(FileOf(kAlive, rank));
    if (fs::exists(FileOf("report", rank))) {
      reports_[rank] = ParseRankReport(ReadFile(FileOf("report", rank)));
    } else if (!alive) {
      reports_[rank] = RankReport{.rank = rank};
      reports_[rank]->SetFailure(
          {ErrorType::kUnavailable,
           fmt::format("rank {} was killed without leaving a report", rank)});
    }
  }
  return reports_;
}

// The run began by removing the old result.
bool RunFolder::Published() const { return fs::exists(result_file_); }

std::string RunFolder::Publish(const std::function<std::string()>& make_result) const {
  const Descriptor lock = LockOutOthers();
  if (!Published()) WriteFileAtomically(result_file_, make_result());
  return ReadFile(result_file_);
}

}  // namespace shakedown
