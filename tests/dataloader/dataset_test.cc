#include <algorithm>
#include <numeric>

#include "dataloader/batch_queue.h"
#include "dataloader/npy.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

using List = std::vector<double>;

class Data : public testing::Test {
 protected:
  // A file of the numbers 0, 1, 2, ... in the given shape.
  FieldSpec Counting(const std::string& name, const Shape& saved, const Shape& batch) const {
    List numbers(Elements(saved));
    std::iota(numbers.begin(), numbers.end(), 0);
    WriteFileAtomically(folder.path() / name, SerializeNpy(Floats(saved, numbers)));
    return {
        .name = name, .type = {DType::kFloat32, batch}, .source = SourceKind::kNpy, .file = name};
  }

  List Batch(const DatasetSpec& spec, int64_t step, int field = 0) const {
    const Dataset dataset(spec, folder.path(), 1);
    std::vector<std::byte> batch(dataset.batch_bytes());
    dataset.ReadBatch(step, batch.data());
    HostTensor tensor(spec.fields[field].LocalType());
    std::copy_n(&batch[dataset.FieldOffset(field)], tensor.bytes.size(), tensor.bytes.begin());
    return Numbers(tensor);
  }

  ScratchFolder folder;
};

TEST_F(Data, ComesInOrderDropsThePartialBatchAndStartsOver) {
  DatasetSpec spec{{Counting("x", {11}, {4, 1})}};
  EXPECT_EQ(Batch(spec, 1), (List{4, 5, 6, 7}));
  EXPECT_EQ(Batch(spec, 2), (List{0, 1, 2, 3}));
  spec.fields[0].parts = 2;
  spec.fields[0].part = 1;
  EXPECT_EQ(Batch(spec, 3), (List{6, 7}));
}

TEST_F(Data, OneSampleNeedsNoBatchDimensionAndRepeats) {
  const DatasetSpec spec{{Counting("x", {5, 2}, {1, 2}), Counting("mask", {3}, {1, 3})}};
  EXPECT_EQ(Batch(spec, 4, 0), (List{8, 9}));
  EXPECT_EQ(Batch(spec, 4, 1), (List{0, 1, 2}));
}

TEST_F(Data, TokenFilesGiveInputsAndNextTokenLabels) {
  const auto check = [&](auto zero, SourceKind kind) {
    std::vector<decltype(zero)> tokens(12);
    std::iota(tokens.begin(), tokens.end(), 60000);
    WriteFileAtomically(folder.path() / "t.bin", {reinterpret_cast<const char*>(tokens.data()),
                                                  tokens.size() * sizeof zero});
    DatasetSpec spec{{2, {.type = {DType::kInt64, {1, 3}}, .source = kind, .file = "t.bin"}}};
    spec.fields[1].shift = 1;
    EXPECT_EQ(Batch(spec, 2, 0), (List{60006, 60007, 60008}));
    EXPECT_EQ(Batch(spec, 2, 1), (List{60007, 60008, 60009}));
    // A fourth row would have no label for its last token.
    EXPECT_EQ(Batch(spec, 3, 0), (List{60000, 60001, 60002}));
  };
  check(uint16_t{}, SourceKind::kTokens16);
  check(uint32_t{}, SourceKind::kTokens32);
}

TEST_F(Data, SyntheticSamplesAreTheSameHoweverTheyAreShared) {
  for (const DType dtype : {DType::kFloat32, DType::kInt64}) {
    DatasetSpec spec{{{.type = {dtype, {4, 50}}, .low = 3, .high = 7}}, 4, 8};
    const List whole = Batch(spec, 1);
    EXPECT_GE(std::ranges::min(whole), 3);
    EXPECT_LT(std::ranges::max(whole), 7);
    EXPECT_GE(std::ranges::max(whole), 6);
    EXPECT_NE(Batch(spec, 0), whole);
    EXPECT_EQ(Batch(spec, 3), whole);
    spec.fields[0].parts = 2;
    spec.fields[0].part = 1;
    EXPECT_EQ(Batch(spec, 1), List(whole.begin() + 100, whole.end()));
  }
}

TEST_F(Data, FilesThatDoNotFitAreRefused) {
  EXPECT_ERROR(kInvalidArgument, "has shape [4,3], which does not fit",
               Batch({{Counting("x", {4, 3}, {2, 2})}}, 0));
  EXPECT_ERROR(kInvalidArgument, "3 sample(s), fewer than one batch of 4",
               Batch({{Counting("x", {3}, {4})}}, 0));
  EXPECT_ERROR(kInvalidArgument, "out of step",
               Batch({{Counting("x", {8}, {2}), Counting("y", {6}, {2})}}, 0));
  EXPECT_ERROR(kInvalidArgument, "not divisible by 2",
               Batch({{{.type = {DType::kFloat32, {3}}, .parts = 2}}}, 0));
  EXPECT_ERROR(kInvalidArgument, "inside",
               Batch({{{.source = SourceKind::kNpy, .file = "../x"}}}, 0));
}

TEST_F(Data, TheQueueKeepsOrderAndIsBoundedInBatchesAndBytes) {
  BatchQueue queue(Dataset({{Counting("x", {333}, {1})}}, folder.path(), 0), 1000);
  EXPECT_EQ(queue.capacity(), 70);
  for (int step = 0; step < 1000; ++step) {
    ASSERT_EQ(*reinterpret_cast<const float*>(queue.Front()), step % 333);
    queue.Pop();
  }
  const BatchQueue large(
      Dataset({{{.type = {DType::kFloat32, {1 << 20}}, .high = 1}}}, folder.path(), 0), 1000);
  EXPECT_EQ(large.capacity(), BatchQueue::kMaxBytes / (4 << 20));
}

TEST_F(Data, AFaultInTheReaderSurfacesAtItsOwnStep) {
  WriteFileAtomically(folder.path() / "x", SerializeNpy(Tensor({DType::kInt64, {2}}, {1, 0x1p40})));
  const FieldSpec field{.type = {DType::kInt32, {1}}, .source = SourceKind::kNpy, .file = "x"};
  BatchQueue queue(Dataset({{field}}, folder.path(), 0), 5);
  EXPECT_EQ(*reinterpret_cast<const int32_t*>(queue.Front()), 1);
  queue.Pop();
  EXPECT_ERROR(kOutOfRange, "element 1", queue.Front());
}

}  // namespace
}  // namespace shakedown
