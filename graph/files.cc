#include "graph/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>

#include "graph/error.h"

namespace shakedown {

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
  std::string name = (parent / prefix).string() + "XXXXXX";
  if (mkdtemp(name.data()) == nullptr) {
    throw SystemError(errno, "cannot make a folder in " + parent.string());
  }
  path_ = name;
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

  const fs::path partial =
      FolderOf(path) / fmt::format(".{}.{}.partial", path.filename().string(), gettid());
  const Descriptor file(open(partial.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  if (file.number() < 0) throw SystemError(errno, "cannot write " + path.string());
  try {
    file.Write(bytes, path);
    if (rename(partial.c_str(), path.c_str()) != 0) {
      throw SystemError(errno, "cannot write " + path.string());
    }
  } catch (const Error&) {
    unlink(partial.c_str());
    throw;
  }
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
