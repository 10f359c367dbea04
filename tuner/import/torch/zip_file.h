// Reads the entries of a zip file. It holds no file open between calls.

#pragma once

#include <map>

#include "base/files.h"
#include "base/strings.h"

namespace shakedown {

class ZipFile {
 public:
  explicit ZipFile(fs::path path);

  Strings Names() const;
  bool Has(const std::string& name) const { return entries_.contains(name); }
  uint64_t SizeOf(const std::string& name) const { return EntryOf(name).size; }
  // Refuses an entry that is longer than `most_bytes`, or whose checksum is wrong.
  std::string Read(const std::string& name, uint64_t most_bytes) const;

 private:
  struct Entry {
    uint64_t place_in_directory = 0;
    uint64_t number = 0;
    uint64_t size = 0;
  };

  const Entry& EntryOf(const std::string& name) const;

  fs::path path_;
  std::map<std::string, Entry> entries_;
};

}  // namespace shakedown
