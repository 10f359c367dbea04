#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <random>

#include "base/error.h"
#include "base/process_identity.h"

namespace shakedown {
namespace {

// A scratch folder's name is its prefix, its maker's identity, a dash and a random part. A lock
// alone would not do: on NFS, one on a folder is seen only by the host that took it.
// The sticky bit marks one that has not been kept, so that neither that nor a user's folder with a
// similar name is taken for an abandoned one.
constexpr mode_t kScratchMode = S_ISVTX | S_IRWXU;

Descriptor OpenFolder(const fs::path& path) {
  return Descriptor(open(path.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
}

// The processes that a maker forks inherit its lock, and may outlive it.
bool IsStillLocked(const fs::path& path) {
  const Descriptor folder = OpenFolder(path);
  return flock(folder.number(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
}

void RemoveAbandoned(const fs::path& parent, std::string_view prefix) {
  const auto is_marked = [](const fs::path& path) {
    struct stat status {};
    return lstat(path.c_str(), &status) == 0 && status.st_mode == (S_IFDIR | kScratchMode) &&
           status.st_uid == geteuid();
  };
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent, ignored)) {
    const std::string name = entry.path().filename();
    if (!name.starts_with(prefix)) continue;
    const std::string maker = name.substr(prefix.size(), name.rfind('-') - prefix.size());
    // In this order, since its maker may keep it and then leave.
    if (StateOfProcess(maker) == ProcessState::kEnded && is_marked(entry) && !IsStillLocked(entry))
      fs::remove_all(entry, ignored);
  }
}

// The file gets a name only once it is whole, so that a killed writer leaves nothing. NFS has no
// such files.
bool Install(const fs::path& path, std::string_view bytes, bool replaces) {
  const auto failure = [&] { return SystemError(errno, "cannot write " + path.string()); };
  const fs::path partial = FolderOf(path) / fmt::format(".{}.partial", RandomToken());
  Descriptor file(open(FolderOf(path).c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666));
  const bool nameless = file.number() >= 0;
  if (!nameless)
    file = Descriptor(open(partial.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
  if (file.number() < 0) throw failure();
  const auto name = [&](const fs::path& target) {
    const std::string source = fmt::format("/proc/self/fd/{}", file.number());
    return linkat(AT_FDCWD, source.c_str(), AT_FDCWD, target.c_str(), AT_SYMLINK_FOLLOW) == 0;
  };
  try {
    file.Write(bytes, path);
    if (nameless && name(path)) return true;
    if (nameless && errno == EEXIST && !replaces) return false;
    if (nameless && !name(partial)) throw failure();
    if (!replaces) return RenameUnlessPresent(partial, path);
    if (rename(partial.c_str(), path.c_str()) != 0) throw failure();
    return true;
  } catch (const std::exception&) {
    unlink(partial.c_str());
    throw;
  }
}

}  // namespace

Descriptor::~Descriptor() {
  if (number_ >= 0) close(number_);
}

Descriptor Descriptor::Open(const fs::path& path, int flags) {
  const int number = open(path.c_str(), flags | O_CLOEXEC, 0666);
  if (number < 0) throw SystemError(errno, "cannot open " + path.string());
  return Descriptor(number);
}

void Descriptor::Write(std::string_view bytes, const std::string& name) const {
  while (!bytes.empty()) {
    const ssize_t written = write(number_, bytes.data(), bytes.size());
    if (written < 0 && errno != EINTR) throw SystemError(errno, "cannot write " + name);
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

Mapping::Mapping(size_t size, int protection, int flags, int descriptor, std::string_view what)
    : size_(size) {
  if (size == 0) return;
  void* const address = mmap(nullptr, size, protection, flags, descriptor, 0);
  if (address == MAP_FAILED) throw SystemError(errno, fmt::format("cannot map {}", what));
  data_ = static_cast<std::byte*>(address);
}

Mapping::~Mapping() {
  if (data_ != nullptr) munmap(data_, size_);
}

Mapping Mapping::OfFile(const fs::path& path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  const Descriptor file = Descriptor::Open(path, O_RDONLY | O_NONBLOCK);
  struct stat status {};
  if (fstat(file.number(), &status) != 0) throw SystemError(errno, "cannot read " + path.string());
  Require(!S_ISDIR(status.st_mode), "{} is a folder, not a file", path.string());
  Require(S_ISREG(status.st_mode), "{} is not a regular file", path.string());
  return {static_cast<size_t>(status.st_size), PROT_READ, MAP_PRIVATE, file.number(),
          path.string()};
}

ScratchFolder::ScratchFolder(const fs::path& parent, std::string_view prefix) {
  RemoveAbandoned(parent, prefix);
  std::string name = (parent / prefix).string() + ProcessIdentity() + "-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw SystemError(errno, "cannot make a folder in " + parent.string());
  }
  path_ = name;
  lock_ = OpenFolder(path_);
  flock(lock_.number(), LOCK_EX | LOCK_NB);
  chmod(path_.c_str(), kScratchMode);
}

void ScratchFolder::Keep() {
  kept_ = true;
  chmod(path_.c_str(), S_IRWXU);
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  if (!kept_) fs::remove_all(path_, ignored);
}

std::string ReadFile(const fs::path& path) { return std::string(Mapping::OfFile(path).text()); }

void WriteFileAtomically(const fs::path& path, std::string_view bytes) {
  // Renaming over /dev/stdout or a pipe would replace it.
  if (fs::is_other(path)) return Descriptor::Open(path, O_WRONLY).Write(bytes, path);
  if (fs::is_symlink(path) && fs::exists(path))
    return WriteFileAtomically(fs::canonical(path), bytes);
  Install(path, bytes, true);
}

bool CreateFileAtomically(const fs::path& path, std::string_view bytes) {
  return Install(path, bytes, false);
}

bool RenameUnlessPresent(const fs::path& from, const fs::path& to) {
  // NFS has links but not RENAME_NOREPLACE. Where there are no links either, a race is the price.
  const bool linked = link(from.c_str(), to.c_str()) == 0;
  if (!linked && errno != EEXIST && !fs::exists(to)) {
    fs::rename(from, to);
    return true;
  }
  fs::remove(from);
  return linked;
}

std::string RandomToken() {
  std::random_device entropy("/dev/urandom");
  return fmt::format("{:08x}{:08x}", entropy(), entropy());
}

fs::path FolderOf(const fs::path& file) {
  return file.has_parent_path() ? file.parent_path() : ".";
}

fs::path PathInside(const fs::path& folder, const fs::path& name) {
  const fs::path normal = name.lexically_normal();
  Require(!normal.empty() && normal.is_relative() && *normal.begin() != ".." && normal != ".",
          "the path '{}' does not name a file inside {}", name.string(), folder.string());
  return folder / normal;
}

}  // namespace shakedown
