#include "dataloader/token_format.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <string_view>
#include <utility>
#include <vector>

#include "dataloader/token_file.h"

namespace shakedown {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kHowToTokenize = "examples/tokenize_text.py makes a token file of text";
constexpr std::string_view kMegatronMagic = "MMIDIDX\0\0"sv;
constexpr int64_t kLargest16BitVocabulary = 1 << 16;

// Calls `visit(first, count)` for runs that are spread over `size` items, since a file may start
// with padding. The runs start at multiples of 8.
template <typename Visit>
void ForEachSample(int64_t size, const Visit& visit) {
  constexpr int64_t kRuns = 16;
  constexpr int64_t kRunLength = 4096;
  const int64_t stride = std::max(kRunLength, size / kRuns / 8 * 8);
  for (int64_t first = 0; first < size; first += stride)
    visit(first, std::min(kRunLength, size - first));
}

template <typename Number>
Number NumberAt(std::string_view bytes, size_t offset) {
  Number number{};
  std::memcpy(&number, bytes.data() + offset, sizeof number);
  return number;
}

// Ids of 16 bits or more have a control character in at least a twentieth of their bytes.
bool IsText(std::string_view bytes) {
  int64_t sampled = 0;
  int64_t controls = 0;
  ForEachSample(std::ssize(bytes), [&](int64_t first, int64_t count) {
    sampled += count;
    controls += std::ranges::count_if(bytes.substr(first, count), [](unsigned char byte) {
      return byte < ' ' && byte != '\t' && byte != '\n' && byte != '\r';
    });
  });
  return 100 * controls < sampled;
}

void RefuseOtherFormats(const fs::path& path, std::string_view bytes, bool has_declared_width) {
  Require(!bytes.empty(), "{} is empty", path.string());
  Require(!bytes.starts_with(kMegatronMagic),
          "{} is the index of a Megatron data set, and holds no tokens; give --data the .bin file "
          "beside it ({})",
          path.string(), kHowToTokenize);
  Require(!bytes.starts_with("version https://git-lfs"),
          "{} is a Git LFS pointer; fetch the file with `git lfs pull`", path.string());
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> kSignatures = {
      {{"PK\x03\x04", "a zip archive, as .npz and .pt files are"},
       {"\x1f\x8b\x08", "compressed with gzip"},
       {"\x28\xb5\x2f\xfd", "compressed with zstd"},
       {"\xfd\x37zXZ", "compressed with xz"},
       {"\x80\x04\x95", "a Python pickle"},
       {"\x80\x05\x95", "a Python pickle"},
       {"PAR1", "a Parquet table"},
       {"ARROW1", "an Arrow table"},
       {"\xff\xff\xff\xff", "an Arrow table"},
       {"\x89HDF", "an HDF5 file"}}};
  for (const auto& [signature, what] : kSignatures) {
    // Ids may start as a signature does, and then the flag says that they are ids.
    Require(has_declared_width || !bytes.starts_with(signature),
            "{} is {}, not a token file; save the ids with numpy.save ({})", path.string(), what,
            kHowToTokenize);
  }
  // The length of its JSON header comes first, in eight bytes.
  const bool is_safetensors =
      bytes.size() > 10 && bytes.substr(4, 6) == std::string_view("\0\0\0\0{\"", 6);
  Require(has_declared_width || !is_safetensors,
          "{} is a safetensors file, not a token file; save the ids with numpy.save ({})",
          path.string(), kHowToTokenize);
  // Such as PowerShell redirects.
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  Require(!IsText(bytes) && (has_declared_width || !is_utf16),
          "{} is text, and --data takes token ids; {}", path.string(), kHowToTokenize);
}

// The layout is that of _IndexWriter in Megatron-LM's indexed_dataset.py: the magic, a uint64
// version, a uint8 type code, uint64 counts of sequences and documents, each sequence's int32
// length, and then each sequence's int64 offset in the .bin file.
SourceKind ReadMegatronIndex(std::string_view index, size_t data_bytes) {
  constexpr size_t kVersionAt = 9;
  constexpr size_t kTypeAt = 17;
  constexpr size_t kCountAt = 18;
  constexpr size_t kLengthsAt = 34;
  Require(index.size() >= kLengthsAt, "the index is cut short");
  if (const auto version = NumberAt<uint64_t>(index, kVersionAt); version != 1)
    Fail(ErrorType::kUnimplemented, "the index has version {}, and only 1 is known", version);
  const std::map<int, std::pair<SourceKind, uint64_t>> types = {
      {1, {SourceKind::kTokens8, 1}},  {2, {SourceKind::kTokens8, 1}},
      {3, {SourceKind::kTokens16, 2}}, {4, {SourceKind::kTokens32, 4}},
      {5, {SourceKind::kTokens64, 8}}, {8, {SourceKind::kTokens16, 2}}};
  const int code = NumberAt<uint8_t>(index, kTypeAt);
  Require(types.contains(code), "the index has the type code {}, which is not an integer's", code);
  const auto [kind, token_bytes] = types.at(code);

  const auto sequences = NumberAt<uint64_t>(index, kCountAt);
  Require(sequences > 0, "the index lists no sequence");
  Require(sequences <= (index.size() - kLengthsAt) / 12, "the index is cut short");
  const uint64_t end = NumberAt<uint64_t>(index, kLengthsAt + 12 * sequences - 8) +
                       NumberAt<uint32_t>(index, kLengthsAt + 4 * sequences - 4) * token_bytes;
  Require(end == data_bytes, "the index describes {} bytes of tokens, but the .bin file has {}",
          end, data_bytes);
  return kind;
}

std::optional<SourceKind> KindByHeader(const fs::path& path, std::string_view bytes) {
  if (bytes.starts_with("\x93NUMPY")) return SourceKind::kNpyTokens;
  if (HasLlmCHeader(bytes)) return SourceKind::kLlmCTokens;
  const fs::path index_file = fs::path(path).replace_extension(".idx");
  if (path.extension() != ".bin" || !fs::exists(index_file)) return std::nullopt;
  const Mapping index = Mapping::OfFile(index_file);
  if (!index.text().starts_with(kMegatronMagic)) return std::nullopt;
  return Within(index_file.string(), [&] { return ReadMegatronIndex(index.text(), bytes.size()); });
}

// The width in bytes that a flat file's contents suggest, or 0 if its sample is all zeros. No
// vocabulary has 2^20 tokens, so an id's second 16-bit word is small and any later one is zero.
int64_t ApparentTokenBytes(std::string_view bytes) {
  std::array<uint16_t, 4> largest{};
  ForEachSample(std::ssize(bytes) / 2, [&](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i)
      largest[i % 4] = std::max(largest[i % 4], NumberAt<uint16_t>(bytes, 2 * i));
  });
  const uint16_t low = std::max(largest[0], largest[2]);
  const uint16_t high = std::max(largest[1], largest[3]);
  if (low == 0 && high == 0) return 0;
  const bool is_wider = high == 0 || (high < 16 && low >= 256);
  if (!is_wider || bytes.size() % 4 != 0) return 2;
  return largest[2] == 0 && largest[3] == 0 && bytes.size() % 8 == 0 ? 8 : 4;
}

const char* TypeName(int64_t token_bytes) {
  return token_bytes == 2 ? "uint16" : token_bytes == 4 ? "uint32" : "int64";
}

// A stray id is left to fail at its own step, since finding all would take reading the whole file.
void RequireVocabulary(const fs::path& path, const TokenFile& file, int64_t vocabulary) {
  std::vector<int64_t> ids;
  ForEachSample(file.size(), [&](int64_t first, int64_t count) {
    ids.resize(ids.size() + count);
    file.Read(first, count, &ids[ids.size() - count]);
  });
  const auto is_outside = [&](int64_t id) { return id < 0 || id >= vocabulary; };
  const int64_t outside = std::ranges::count_if(ids, is_outside);
  if (10 * outside <= std::ssize(ids)) return;
  Fail(ErrorType::kOutOfRange,
       "{}: {} of {} sampled ids, such as {}, are outside the vocabulary of {}; check --vocab_size "
       "and --token_type, and that the model's own tokenizer made the file",
       path.string(), outside, ids.size(), *std::ranges::find_if(ids, is_outside), vocabulary);
}

TokenFormat FlatFormat(const fs::path& path, std::string_view bytes, int64_t vocabulary,
                       std::optional<SourceKind> declared) {
  RefuseOtherFormats(path, bytes, declared.has_value());
  const int64_t apparent = ApparentTokenBytes(bytes);
  if (declared) {
    const int64_t width = TokenFile(path, *declared).token_bytes();
    if (apparent <= width) return {*declared};
    return {*declared,
            fmt::format("{} is read as {} (--token_type), though it looks like {} tokens",
                        path.string(), TypeName(width), TypeName(apparent))};
  }
  Require(apparent != 0, "{} seems to hold only zeros; if they are tokens, give --token_type",
          path.string());
  const int64_t width = vocabulary > kLargest16BitVocabulary ? 4 : 2;
  Require(apparent == width,
          "{} has no header and looks like {}-bit tokens, but a vocabulary of {} implies {} bits; "
          "say which it is with --token_type {} or --token_type {}",
          path.string(), 8 * apparent, vocabulary, 8 * width, TypeName(apparent), TypeName(width));
  return {width == 4 ? SourceKind::kTokens32 : SourceKind::kTokens16};
}

}  // namespace

TokenFormat IdentifyTokenFile(const fs::path& path, int64_t vocabulary,
                              std::optional<SourceKind> declared) {
  const Mapping mapping = Mapping::OfFile(path);
  const std::optional<SourceKind> by_header = KindByHeader(path, mapping.text());
  TokenFormat format =
      by_header ? TokenFormat{*by_header} : FlatFormat(path, mapping.text(), vocabulary, declared);
  const TokenFile file(path, format.kind);
  if (by_header && declared) {
    const int64_t declared_bytes = *declared == SourceKind::kTokens16   ? 2
                                   : *declared == SourceKind::kTokens32 ? 4
                                                                        : 8;
    if (declared_bytes != file.token_bytes()) {
      format.note = fmt::format("--token_type does not apply to {}, whose header gives its type",
                                path.string());
    }
  }
  RequireVocabulary(path, file, vocabulary);
  return format;
}

}  // namespace shakedown
