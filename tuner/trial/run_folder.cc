#include "tuner/trial/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <random>
#include <thread>

namespace shakedown {
namespace {

constexpr std::string_view kAlive = "alive";
// How long the ranks of a run that has its verdict may take to leave.
constexpr double kLeavingSeconds = 10;

bool IsLocked(const fs::path& file) {
  const Descriptor probe(open(file.c_str(), O_RDONLY | O_CLOEXEC));
  return probe.number() >= 0 && flock(probe.number(), LOCK_SH | LOCK_NB) != 0;
}

Descriptor Lock(const fs::path& path, int flags) {
  Descriptor file = Descriptor::Open(path, flags);
  if (flock(file.number(), LOCK_EX) != 0) throw SystemError(errno, "cannot lock " + path.string());
  return file;
}

}  // namespace

RunFolder::RunFolder(fs::path result_file, int rank, int world_size)
    : result_file_(std::move(result_file)),
      folder_(FolderOf(result_file_) / ("." + result_file_.filename().string() + ".run")),
      rank_(rank),
      reports_(std::max(world_size, rank + 1)) {
  const double deadline = Now() + kLeavingSeconds;
  while (!TryJoin()) {
    if (Now() > deadline) {
      Fail(ErrorType::kAlreadyExists, "an earlier run that writes {} has not ended",
           result_file_.string());
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
}

RunFolder::~RunFolder() {
  try {
    const Descriptor lock = LockOutOthers();
    alive_ = {};
    if (!AnyoneAlive()) fs::remove_all(folder_);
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
    fs::remove_all(folder_);
    fs::create_directory(folder_);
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
  alive_ = Lock(FileOf(kAlive, rank_), O_WRONLY | O_CREAT);
  return true;
}

fs::path RunFolder::FileOf(std::string_view kind, int rank) const {
  return folder_ / fmt::format("{}.{}", kind, rank);
}

// The lock is on the result's folder, because the run's own comes and goes.
Descriptor RunFolder::LockOutOthers() const { return Lock(FolderOf(result_file_), O_RDONLY); }

bool RunFolder::AnyoneAlive() const {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder_, absent), [](const auto& entry) {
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
