// Provides a lock between processes on a regular file. The lock is held until its FileLock is
// destroyed or its process ends.

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/files.h"

namespace shakedown {

// The lock is flock(2) where the file system supports that. Elsewhere (Lustre mounted without
// `flock`, NFS without a lock manager), it is a hidden link beside the file that names its holder.
// The holder's host can tell when that process has ended, and other hosts assume that it is
// running.
class FileLock {
 public:
  // Without flock, a shared lock is exclusive too.
  enum class Mode { kShared, kExclusive };

  // Holds nothing.
  FileLock() = default;
  FileLock(FileLock&& other) noexcept;
  FileLock& operator=(FileLock&& other) noexcept;
  ~FileLock();

  // Creates the file if it is absent. Empty if another process holds the lock, or has just removed
  // the file. Any other failure throws.
  static std::optional<FileLock> Try(const fs::path& file, Mode mode = Mode::kExclusive);
  // The same, but throws AlreadyExistsError with the message `refusal` if another holds the lock.
  static FileLock Acquire(const fs::path& file, std::string_view refusal);

  // Whether a process holds the exclusive lock.
  static bool IsHeld(const fs::path& file);
  // The link that stands in for flock.
  static fs::path LinkOf(const fs::path& file);
  // For the end of a refusal: how to release a lock whose holder cannot be seen from here. Empty
  // for any other lock.
  static std::string Advice(const fs::path& file);

 private:
  Descriptor file_;
  fs::path link_;
};

}  // namespace shakedown
