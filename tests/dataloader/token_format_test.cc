#include "dataloader/token_format.h"

#include <algorithm>
#include <array>
#include <random>

#include "dataloader/dataset.h"
#include "dataloader/npy.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tests/support/token_files.h"

namespace shakedown {
namespace {

constexpr int64_t kGpt2Vocabulary = 50257;
constexpr int64_t kLlama3Vocabulary = 128256;

class TokenFormats : public testing::Test {
 protected:
  fs::path Save(const std::string& name, std::string_view bytes) const {
    WriteFileAtomically(folder.path() / name, bytes);
    return folder.path() / name;
  }

  TokenIds Draw(int64_t count, int64_t vocabulary) {
    TokenIds ids(count);
    for (int64_t& id : ids) id = static_cast<int64_t>(random() % vocabulary);
    return ids;
  }

  // Every input that a model sees in one pass over the files, and then the last label.
  static TokenIds Read(const std::vector<fs::path>& paths, int64_t vocabulary, int64_t seq_len = 1,
                       std::optional<SourceKind> declared = std::nullopt) {
    const SourceKind kind = IdentifyTokenFile(paths[0], vocabulary, declared).kind;
    FieldSpec field{.type = {DType::kInt64, {1, seq_len}}, .source = kind, .file = paths[0]};
    for (size_t i = 1; i < paths.size(); ++i)
      field.more_files.push_back(
          {IdentifyTokenFile(paths[i], vocabulary, declared).kind, paths[i]});
    DatasetSpec spec{{field, field}};
    spec.fields[1].shift = 1;
    const Dataset dataset(spec, 0, [](const std::string& file) { return file; });
    TokenIds batch(dataset.batch_bytes() / 8);
    const auto labels = batch.begin() + dataset.FieldOffset(1) / 8;
    TokenIds ids;
    for (int64_t step = 0; step < dataset.batches(); ++step) {
      dataset.ReadBatch(step, reinterpret_cast<std::byte*>(batch.data()));
      EXPECT_TRUE(std::equal(batch.begin() + 1, batch.begin() + seq_len, labels));
      ids.insert(ids.end(), batch.begin(), batch.begin() + seq_len);
    }
    ids.push_back(labels[seq_len - 1]);
    return ids;
  }

  // In the `format`th of the ways that can hold ids of any vocabulary.
  fs::path SaveAs(int format, const std::string& stem, const TokenIds& ids,
                  int64_t vocabulary) const {
    const bool is_small = vocabulary <= 1 << 16;
    const std::vector<double> numbers(ids.begin(), ids.end());
    const int64_t count = std::ssize(ids);
    const std::string name = stem + ".bin";
    switch (format) {
      case 0:
        return Save(name, is_small ? FlatTokens<uint16_t>(ids) : FlatTokens<uint32_t>(ids));
      case 1:
        return Save(name, LlmCTokens(ids, is_small ? 16 : 32));
      case 2:
        return Save(name, LlmCTokens(ids, 32));
      case 3:
        return Save(stem + ".npy", SerializeNpy(Tensor({DType::kInt32, {count}}, numbers)));
      case 4:
        return Save(stem + ".npy", SerializeNpy(Tensor({DType::kInt64, {1, count}}, numbers)));
      case 5:
        Save(stem + ".idx", MegatronIndex(count, is_small ? 8 : 5, is_small ? 2 : 8));
        return Save(name, is_small ? FlatTokens<uint16_t>(ids) : FlatTokens<int64_t>(ids));
      default:
        Save(stem + ".idx", MegatronIndex(count, 4, 4));
        return Save(name, FlatTokens<int32_t>(ids));
    }
  }
  static constexpr int kFormats = 7;

  ScratchFolder folder;
  std::mt19937_64 random{7};
};

TEST_F(TokenFormats, AnyFilesInAnyFormatsAreOneStream) {
  for (int round = 0; round < 60; ++round) {
    const int64_t vocabulary =
        std::array<int64_t, 3>{65, kGpt2Vocabulary, kLlama3Vocabulary}[round % 3];
    TokenIds stream;
    std::vector<fs::path> paths;
    for (int file = 0; file <= round % 4; ++file) {
      const TokenIds ids = Draw(100 + static_cast<int64_t>(random() % 200), vocabulary);
      stream.insert(stream.end(), ids.begin(), ids.end());
      paths.push_back(
          SaveAs((round + file) % kFormats, fmt::format("{}-{}", round, file), ids, vocabulary));
    }
    const auto seq_len = static_cast<int64_t>(1 + random() % (stream.size() - 1));
    stream.resize((stream.size() - 1) / seq_len * seq_len + 1);
    EXPECT_EQ(Read(paths, vocabulary, seq_len), stream) << "round " << round;
  }
}

TEST_F(TokenFormats, AFlatFileOfAnotherWidthIsRefusedUntilItIsDeclared) {
  for (const int64_t count : {300, 301, 200'000}) {
    const TokenIds ids = Draw(count, kGpt2Vocabulary);
    const fs::path half = Save("16.bin", FlatTokens<uint16_t>(ids));
    const fs::path whole = Save("32.bin", FlatTokens<uint32_t>(ids));
    const fs::path twice = Save("64.bin", FlatTokens<int64_t>(ids));
    EXPECT_ERROR(kInvalidArgument, "looks like 32-bit", Read({whole}, kGpt2Vocabulary));
    EXPECT_ERROR(kInvalidArgument, "looks like 16-bit", Read({half}, kLlama3Vocabulary));
    EXPECT_ERROR(kInvalidArgument, "looks like 64-bit", Read({twice}, kGpt2Vocabulary));
    EXPECT_ERROR(kInvalidArgument, "looks like 64-bit", Read({twice}, kLlama3Vocabulary));
    EXPECT_EQ(Read({whole}, kGpt2Vocabulary, count - 1, SourceKind::kTokens32), ids);
    EXPECT_EQ(Read({half}, kLlama3Vocabulary, count - 1, SourceKind::kTokens16), ids);
    EXPECT_EQ(Read({twice}, kGpt2Vocabulary, count - 1, SourceKind::kTokens64), ids);
    EXPECT_TRUE(Contains(IdentifyTokenFile(whole, kGpt2Vocabulary, SourceKind::kTokens16).note,
                         "looks like uint32"));
  }
  EXPECT_ERROR(kOutOfRange, "--token_type",
               Read({Save("16.bin", FlatTokens<uint16_t>(Draw(300, kGpt2Vocabulary)))},
                    kLlama3Vocabulary, 1, SourceKind::kTokens32));
  // Read as 16 bits, all of these would be ids of the smaller vocabulary.
  EXPECT_ERROR(kInvalidArgument, "looks like 32-bit",
               Read({Save("32.bin", FlatTokens<uint32_t>(Draw(300, kLlama3Vocabulary)))}, 1 << 16));
}

TEST_F(TokenFormats, PaddingAtTheStartDoesNotHideTheWidth) {
  TokenIds ids = Draw(400'000, kGpt2Vocabulary);
  std::fill_n(ids.begin(), 100'000, 0);
  EXPECT_EQ(IdentifyTokenFile(Save("t", FlatTokens<uint16_t>(ids)), kGpt2Vocabulary).kind,
            SourceKind::kTokens16);
  EXPECT_ERROR(kInvalidArgument, "only zeros", Read({Save("t", std::string(400, '\0'))}, 65));
}

TEST_F(TokenFormats, TextAndArchivesAreRefusedWithAdvice) {
  std::string chinese;
  for (int i = 0; i < 50; ++i) chinese += "天地玄黄，宇宙洪荒。\r\n";
  for (const std::string& bytes :
       {std::string("To be, or not to be.\n\n"), std::string("{\"text\": \"12345\"}\n"),
        std::string("15496 11 995\n"), std::string("d\xe9j\xe0 vu "), "\xEF\xBB\xBF" + chinese,
        std::string("\xff\xfeH\0i\0\r\0\n\0", 10), std::string("\x1f\x8b\x08\0\0\0", 6),
        std::string("PK\3\4\0\0", 6), std::string("PAR1\x15\4", 6), MegatronIndex(100, 8, 2),
        std::string("\4\0\0\0\0\0\0\0{\"\"}", 12), std::string("\x80\x04\x95\0", 4)}) {
    for (const int64_t vocabulary : {kGpt2Vocabulary, kLlama3Vocabulary})
      EXPECT_ERROR(kInvalidArgument, "tokenize_text.py", Read({Save("t", bytes)}, vocabulary));
  }
  EXPECT_ERROR(kInvalidArgument, "is text",
               Read({Save("t", chinese)}, 1 << 16, 1, SourceKind::kTokens16));
  EXPECT_ERROR(kInvalidArgument, "is empty", Read({Save("t", "")}, 65));
  EXPECT_TRUE(fs::exists(TestFile("../examples/tokenize_text.py")));
}

TEST_F(TokenFormats, AHeaderThatDoesNotFitItsFileIsRefused) {
  const TokenIds ids = Draw(100, 65);
  const auto read = [&](const std::string& bytes) { Read({Save("t.bin", bytes)}, 65); };
  const std::string whole = LlmCTokens(ids, 16);
  EXPECT_ERROR(kInvalidArgument, "announces 100 tokens", read(whole.substr(0, 1100)));
  EXPECT_ERROR(kInvalidArgument, "announces 100 tokens", read(whole + whole));
  EXPECT_ERROR(kInvalidArgument, "cut short", read(whole.substr(0, 100)));
  EXPECT_ERROR(kUnimplemented, "version 2", read(std::string(whole).replace(4, 1, "\2")));
  EXPECT_ERROR(kInvalidArgument, "magic number 20240522",
               read(FlatTokens<int32_t>({20240522}) + whole.substr(4)));
  EXPECT_ERROR(kInvalidArgument, "does not hold integers", read(SerializeNpy(Floats({2}, {1, 2}))));

  const std::string index = MegatronIndex(100, 8, 2);
  for (size_t size = 9; size < index.size() - 16; ++size) {
    Save("t.idx", index.substr(0, size));
    EXPECT_ERROR(kInvalidArgument, "t.idx: the index is cut short",
                 read(FlatTokens<uint16_t>(ids)));
  }
  Save("t.idx", index);
  EXPECT_ERROR(kInvalidArgument, "describes 200 bytes", read(FlatTokens<uint32_t>(ids)));
  Save("t.idx", MegatronIndex(100, 7, 4));
  EXPECT_ERROR(kInvalidArgument, "not an integer's", read(FlatTokens<uint32_t>(ids)));
}

TEST_F(TokenFormats, TheIdsOfAnotherTokenizerAreRefused) {
  EXPECT_ERROR(kOutOfRange, "outside the vocabulary of 32000",
               Read({Save("t", LlmCTokens(Draw(300, kGpt2Vocabulary), 16))}, 32000));
}

TEST_F(TokenFormats, RealFilesAreReadWhole) {
  const fs::path cases = SharedPrograms() / "../cases/token_files";
  if (!fs::is_directory(cases)) GTEST_SKIP() << cases << " is absent";
  EXPECT_EQ(FlatTokens<uint16_t>(Read({cases / "llmc_gpt2.bin"}, kGpt2Vocabulary)),
            ReadFile(cases / "llmc_gpt2.bin").substr(1024));
  const fs::path sparse = cases / "every_second_id_zero.bin";
  EXPECT_ERROR(kInvalidArgument, "--token_type uint16", Read({sparse}, 64));
  EXPECT_EQ(FlatTokens<uint16_t>(Read({sparse}, 64, 1, SourceKind::kTokens16)), ReadFile(sparse));
}

}  // namespace
}  // namespace shakedown
