// Provides owners for file descriptors, memory mappings and scratch folders, and functions that
// read a file or write one atomically. A file that cannot be opened, read or written is reported by
// throwing Error.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace shakedown {

namespace fs = std::filesystem;

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  // `flags` are those of open(2). The descriptor is closed on exec.
  static Descriptor Open(const fs::path& path, int flags);

  int number() const { return number_; }
  // Writes all the bytes. `name` is for the error message.
  void Write(std::string_view bytes, const std::string& name) const;

 private:
  int number_ = -1;
};

// Owns a range of mapped memory.
class Mapping {
 public:
  Mapping() = default;
  // The arguments are those of mmap(2). `what` is for the error message.
  Mapping(size_t size, int protection, int flags, int descriptor, std::string_view what);
  Mapping(Mapping&& other) noexcept
      : data_(std::exchange(other.data_, nullptr)), size_(other.size_) {}
  Mapping& operator=(Mapping&& other) noexcept {
    std::swap(data_, other.data_);
    std::swap(size_, other.size_);
    return *this;
  }
  ~Mapping();

  // Maps a regular file for reading.
  static Mapping OfFile(const fs::path& path);

  std::byte* data() const { return data_; }
  std::string_view text() const { return {reinterpret_cast<const char*>(data_), size_}; }

 private:
  std::byte* data_ = nullptr;
  size_t size_ = 0;
};

// A new folder that is removed, with all that it holds, unless it is kept. If its process is
// killed, the next ScratchFolder in the same parent folder removes it.
class ScratchFolder {
 public:
  explicit ScratchFolder(const fs::path& parent = fs::temp_directory_path(),
                         std::string_view prefix = "shakedown-");
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();

  const fs::path& path() const { return path_; }
  void Keep();

 private:
  fs::path path_;
  Descriptor lock_;
  bool kept_ = false;
};

std::string ReadFile(const fs::path& path);

// Readers see the old file or the whole new one, never a part.
void WriteFileAtomically(const fs::path& path, std::string_view bytes);
// The same, but an existing file is left unchanged. Returns whether this call made it.
bool CreateFileAtomically(const fs::path& path, std::string_view bytes);
// Returns whether the file was renamed. Either way `from` is gone.
bool RenameUnlessPresent(const fs::path& from, const fs::path& to);

// Sixteen hexadecimal digits that no other process, on any host, will draw.
std::string RandomToken();

// The folder that holds `file`; "." for a bare name.
fs::path FolderOf(const fs::path& file);

// Joins a name that came from a file to `folder`, refusing one that would leave the folder.
fs::path PathInside(const fs::path& folder, const fs::path& name);

}  // namespace shakedown
