#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "dataloader/dataset_spec.h"
#include "dataloader/npy.h"

namespace shakedown {

// The memory-mapped token ids of one file, in any of the token formats of SourceKind.
class TokenFile {
 public:
  TokenFile(const fs::path& path, SourceKind kind);

  int64_t size() const { return size_; }
  // Of an id as it is stored; 0 for a .npy file, which converts its own.
  int64_t token_bytes() const { return token_bytes_; }
  void Read(int64_t first, int64_t count, int64_t* out) const;

 private:
  void ParseLlmCHeader();

  std::optional<NpyFile> npy_;
  Mapping mapping_;
  std::string_view tokens_;
  int64_t token_bytes_ = 0;
  int64_t size_ = 0;
};

// Whether a file starts with the header of one of llm.c's files, which need not be a token file.
bool HasLlmCHeader(std::string_view bytes);

}  // namespace shakedown
