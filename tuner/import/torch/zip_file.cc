#include "tuner/import/torch/zip_file.h"

#include <minizip/unzip.h>

#include <algorithm>
#include <memory>

#include "base/error.h"

namespace shakedown {
namespace {

constexpr size_t kMostEntries = 1 << 20;
// Deflate cannot shrink data by more than this.
constexpr uint64_t kBestRatio = 1032;

std::unique_ptr<void, int (*)(unzFile)> OpenZip(const fs::path& path) {
  std::unique_ptr<void, int (*)(unzFile)> zip(unzOpen64(path.c_str()), unzClose);
  Require(zip != nullptr,
          "it is no zip archive, or it is cut short; write it with torch.export.save");
  return zip;
}

}  // namespace

ZipFile::ZipFile(fs::path path) : path_(std::move(path)) {
  const Mapping file = Mapping::OfFile(path_);
  Require(!file.text().starts_with("version https://git-lfs"),
          "it is a Git LFS pointer; run git lfs pull");
  const uint64_t file_bytes = file.text().size();
  const auto zip = OpenZip(path_);
  std::string name(UINT16_MAX, '\0');
  uint64_t total = 0;
  size_t count = 0;
  int status = unzGoToFirstFile(zip.get());
  for (; status == UNZ_OK; status = unzGoToNextFile(zip.get())) {
    unz_file_info64 info{};
    unz64_file_pos place{};
    Require(unzGetCurrentFileInfo64(zip.get(), &info, name.data(), name.size(), nullptr, 0, nullptr,
                                    0) == UNZ_OK &&
                unzGetFilePos64(zip.get(), &place) == UNZ_OK &&
                info.uncompressed_size <= file_bytes * kBestRatio - total,
            "its zip directory is damaged");
    Require(++count <= kMostEntries, "it has more entries than the limit of {}", kMostEntries);
    total += info.uncompressed_size;
    entries_[name.substr(0, info.size_filename)] = {
        static_cast<uint64_t>(place.pos_in_zip_directory), place.num_of_file,
        info.uncompressed_size};
  }
  Require(status == UNZ_END_OF_LIST_OF_FILE, "its zip directory is damaged");
}

Strings ZipFile::Names() const {
  Strings names;
  for (const auto& entry : entries_) names.push_back(entry.first);
  return names;
}

const ZipFile::Entry& ZipFile::EntryOf(const std::string& name) const {
  Require(Has(name), "the archive has no entry {}", name);
  return entries_.at(name);
}

std::string ZipFile::Read(const std::string& name, uint64_t most_bytes) const {
  const Entry& entry = EntryOf(name);
  Require(entry.size <= most_bytes, "the entry {} is longer than the limit of {}", name,
          FormatBytes(static_cast<int64_t>(most_bytes)));
  const auto zip = OpenZip(path_);
  // The offset is signed in minizip-ng, which is conda-forge's minizip.
  const unz64_file_pos place{
      static_cast<decltype(unz64_file_pos::pos_in_zip_directory)>(entry.place_in_directory),
      entry.number};
  bool intact =
      unzGoToFilePos64(zip.get(), &place) == UNZ_OK && unzOpenCurrentFile(zip.get()) == UNZ_OK;
  std::string bytes(entry.size, '\0');
  for (size_t done = 0; intact && done < bytes.size();) {
    const int read =
        unzReadCurrentFile(zip.get(), bytes.data() + done,
                           static_cast<unsigned>(std::min<size_t>(bytes.size() - done, 1 << 30)));
    intact = read > 0;
    done += read;
  }
  Require(intact && unzCloseCurrentFile(zip.get()) == UNZ_OK, "the entry {} of {} is damaged", name,
          path_.string());
  return bytes;
}

}  // namespace shakedown
