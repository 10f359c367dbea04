// Takes a zip file apart and puts it together again, for tests that change an entry.

#pragma once

#include <minizip/zip.h>

#include "tuner/import/torch/zip_file.h"

namespace shakedown {

using ZipEntries = std::map<std::string, std::string>;

inline ZipEntries ReadZip(const fs::path& path) {
  const ZipFile zip(path);
  ZipEntries entries;
  for (const std::string& name : zip.Names()) entries[name] = zip.Read(name, INT32_MAX);
  return entries;
}

// As PyTorch writes them, with no compression.
inline void WriteZip(const fs::path& path, const ZipEntries& entries) {
  zipFile zip = zipOpen64(path.c_str(), APPEND_STATUS_CREATE);
  for (const auto& [name, bytes] : entries) {
    zipOpenNewFileInZip64(zip, name.c_str(), nullptr, nullptr, 0, nullptr, 0, nullptr, 0, 0, 1);
    zipWriteInFileInZip(zip, bytes.data(), static_cast<unsigned>(bytes.size()));
    zipCloseFileInZip(zip);
  }
  zipClose(zip, nullptr);
}

}  // namespace shakedown
