#include "dataloader/token_file.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace shakedown {
namespace {

// llm.c's dev/data/data_common.py writes 256 int32s, of which only the first three are used.
struct LlmCHeader {
  static constexpr size_t kBytes = 1024;
  static constexpr int32_t kGpt2Magic = 20240520;
  static constexpr int32_t kLlama3Magic = 20240801;

  int32_t magic = 0;
  int32_t version = 0;
  int32_t tokens = 0;

  static LlmCHeader Of(std::string_view bytes) {
    std::array<int32_t, 3> words{};
    if (bytes.size() >= sizeof words) std::memcpy(words.data(), bytes.data(), sizeof words);
    return {words[0], words[1], words[2]};
  }
  bool is_of_tokens() const { return magic == kGpt2Magic || magic == kLlama3Magic; }
};

int64_t FlatTokenBytes(SourceKind kind) {
  switch (kind) {
    case SourceKind::kTokens8:
      return 1;
    case SourceKind::kTokens16:
      return 2;
    case SourceKind::kTokens32:
      return 4;
    case SourceKind::kTokens64:
      return 8;
    default:
      Fail(ErrorType::kInvalidArgument, "it is listed among token files, and is not one");
  }
}

template <typename Token>
void CopyTokens(std::string_view tokens, int64_t first, int64_t count, int64_t* out) {
  std::copy_n(reinterpret_cast<const Token*>(tokens.data()) + first, count, out);
}

}  // namespace

TokenFile::TokenFile(const fs::path& path, SourceKind kind) {
  if (kind == SourceKind::kNpyTokens) {
    const NpyFile& array = npy_.emplace(path);
    Require(array.holds_integers(), "{} does not hold integers, as token ids are", path.string());
    Require(array.shape().size() <= 2, "{} has the shape {}, and tokens have 1 or 2 dimensions",
            path.string(), ToString(array.shape()));
    size_ = Elements(array.shape());
    return;
  }
  mapping_ = Mapping::OfFile(path);
  tokens_ = mapping_.text();
  Within(path.string(), [&] {
    if (kind == SourceKind::kLlmCTokens) {
      ParseLlmCHeader();
    } else {
      token_bytes_ = FlatTokenBytes(kind);
    }
  });
  Require(std::ssize(tokens_) % token_bytes_ == 0,
          "{} is not a whole number of {}-bit tokens: it has {} bytes", path.string(),
          8 * token_bytes_, tokens_.size());
  size_ = std::ssize(tokens_) / token_bytes_;
}

void TokenFile::ParseLlmCHeader() {
  const LlmCHeader header = LlmCHeader::Of(tokens_);
  Require(header.is_of_tokens(),
          "it is one of llm.c's files, but its magic number {} is not a token file's ({} or {})",
          header.magic, LlmCHeader::kGpt2Magic, LlmCHeader::kLlama3Magic);
  Require(tokens_.size() >= LlmCHeader::kBytes, "the file is cut short inside llm.c's header");
  const bool is_gpt2 = header.magic == LlmCHeader::kGpt2Magic;
  if (const int version = is_gpt2 ? 1 : 7; header.version != version) {
    Fail(ErrorType::kUnimplemented, "its llm.c header has version {}, and only {} is known",
         header.version, version);
  }
  token_bytes_ = is_gpt2 ? 2 : 4;
  tokens_.remove_prefix(LlmCHeader::kBytes);
  Require(header.tokens * token_bytes_ == std::ssize(tokens_),
          "its llm.c header announces {} tokens of {} bits, but {} bytes follow", header.tokens,
          8 * token_bytes_, tokens_.size());
}

void TokenFile::Read(int64_t first, int64_t count, int64_t* out) const {
  if (npy_) return npy_->Read(first, count, DType::kInt64, reinterpret_cast<std::byte*>(out));
  switch (token_bytes_) {
    case 1:
      return CopyTokens<uint8_t>(tokens_, first, count, out);
    case 2:
      return CopyTokens<uint16_t>(tokens_, first, count, out);
    case 4:
      return CopyTokens<uint32_t>(tokens_, first, count, out);
    default:
      return CopyTokens<int64_t>(tokens_, first, count, out);
  }
}

bool HasLlmCHeader(std::string_view bytes) {
  const LlmCHeader header = LlmCHeader::Of(bytes);
  if (header.is_of_tokens()) return true;
  // Its models, tokenizers and evaluation sets have other dates of 2024 as their magic numbers.
  constexpr size_t kUnusedFrom = 128;
  return header.magic / 10'000 == 2024 && bytes.size() >= LlmCHeader::kBytes &&
         bytes.find_first_not_of('\0', kUnusedFrom) >= LlmCHeader::kBytes;
}

}  // namespace shakedown
