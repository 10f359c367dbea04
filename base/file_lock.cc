#include "base/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/error.h"
#include "base/process_identity.h"

namespace shakedown {
namespace {

enum class FlockOutcome { kAcquired, kHeldByAnother, kUnsupported };

FlockOutcome Flock(const Descriptor& descriptor, int operation, const fs::path& file) {
  if (flock(descriptor.number(), operation | LOCK_NB) == 0) return FlockOutcome::kAcquired;
  const int code = errno;
  if (code == EWOULDBLOCK) return FlockOutcome::kHeldByAnother;
  // 524 is the kernel's own ENOTSUPP, which some parallel file systems let through.
  if (code == ENOSYS || code == ENOLCK || code == EOPNOTSUPP || code == EINVAL || code == 524)
    return FlockOutcome::kUnsupported;
  throw SystemError(code, "cannot lock " + file.string());
}

// Empty if there is no link.
std::string HolderOf(const fs::path& link) {
  std::error_code absent;
  return fs::read_symlink(link, absent);
}

// Making a link is atomic on every file system, NFS included.
bool MakeLink(const fs::path& link) {
  if (symlink(ProcessIdentity().c_str(), link.c_str()) == 0) return true;
  const int code = errno;
  if (code == EEXIST) return false;
  throw SystemError(code, "the file system has no flock, and cannot make " + link.string());
}

bool ClaimLink(const fs::path& link) {
  if (MakeLink(link)) return true;
  const std::string holder = HolderOf(link);
  if (StateOfProcess(holder) != ProcessState::kEnded) return false;
  // Only one process at a time removes a stale link, or a second would remove the first's new one.
  const fs::path turn = link.string() + "~";
  if (!ClaimLink(turn)) return false;
  if (HolderOf(link) == holder) unlink(link.c_str());
  unlink(turn.c_str());
  return MakeLink(link);
}

}  // namespace

FileLock::FileLock(FileLock&& other) noexcept { *this = std::move(other); }

FileLock& FileLock::operator=(FileLock&& other) noexcept {
  std::swap(file_, other.file_);
  link_.swap(other.link_);
  return *this;
}

FileLock::~FileLock() {
  if (!link_.empty()) unlink(link_.c_str());
}

std::optional<FileLock> FileLock::Try(const fs::path& file, Mode mode) {
  FileLock lock;
  // NFS grants an exclusive lock only on a file that is open for writing.
  lock.file_ = Descriptor::Open(file, O_RDWR | O_CREAT | O_NOFOLLOW);
  const FlockOutcome outcome = Flock(lock.file_, mode == Mode::kShared ? LOCK_SH : LOCK_EX, file);
  if (outcome == FlockOutcome::kHeldByAnother) return std::nullopt;
  if (outcome == FlockOutcome::kUnsupported) {
    if (!ClaimLink(LinkOf(file))) return std::nullopt;
    lock.link_ = LinkOf(file);
  }
  struct stat locked {};
  struct stat named {};
  if (fstat(lock.file_.number(), &locked) != 0 || stat(file.c_str(), &named) != 0 ||
      locked.st_ino != named.st_ino) {
    return std::nullopt;
  }
  return lock;
}

FileLock FileLock::Acquire(const fs::path& file, std::string_view refusal) {
  std::optional<FileLock> lock = Try(file);
  if (!lock) Fail(ErrorType::kAlreadyExists, "{}{}", refusal, Advice(file));
  return *std::move(lock);
}

bool FileLock::IsHeld(const fs::path& file) {
  const Descriptor probe(open(file.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (probe.number() < 0) return false;
  const FlockOutcome outcome = Flock(probe, LOCK_SH, file);
  if (outcome != FlockOutcome::kUnsupported) return outcome == FlockOutcome::kHeldByAnother;
  const std::string holder = HolderOf(LinkOf(file));
  return !holder.empty() && StateOfProcess(holder) != ProcessState::kEnded;
}

fs::path FileLock::LinkOf(const fs::path& file) {
  return FolderOf(file) / ("." + file.filename().string() + ".holder");
}

std::string FileLock::Advice(const fs::path& file) {
  const std::string holder = HolderOf(LinkOf(file));
  if (holder.empty() || StateOfProcess(holder) != ProcessState::kUnknown) return "";
  return fmt::format(
      " (the file system has no flock, and the holder is on another host or in another container; "
      "if it was killed, remove {})",
      LinkOf(file).string());
}

}  // namespace shakedown
