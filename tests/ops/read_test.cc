#include "ops/reader/read.h"
#include "dataloader/batch_queue.h"
#include "dataloader/npy.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

TEST(ReadOp, StandsAtTheFrontAndDeliversEachBatchInTurn) {
  const Program program = WithReader(Parse(R"(feed %x: f32[2]  feed %n: i64[1]
      scale(X=%x) {scale=10} -> (Out=%y)
      output [%y, %n])"),
                                     Ops());
  EXPECT_EQ(program.ops.front().def->name, "read");
  EXPECT_TRUE(program.feeds.empty());

  const ScratchFolder folder;
  WriteFileAtomically(folder.path() / "x.npy", SerializeNpy(Floats({4}, {1, 2, 3, 4})));
  WriteFileAtomically(folder.path() / "n.npy", SerializeNpy(Tensor({DType::kInt64, {2}}, {7, 8})));
  const DatasetSpec spec{
      {{.name = "x", .type = {DType::kFloat32, {2}}, .source = SourceKind::kNpy, .file = "x.npy"},
       {.name = "n", .type = {DType::kInt64, {1}}, .source = SourceKind::kNpy, .file = "n.npy"}}};
  BatchQueue queue(Dataset(spec, folder.path(), 0), 3);
  Resources resources;
  resources.Add(kReaderQueue, queue);
  Runner runner(program, {.resources = resources});
  for (const double batch : {0, 1, 0}) {
    const Tensors out = runner.Step();
    EXPECT_EQ(Numbers(out[0]), (std::vector{10 + 20 * batch, 20 + 20 * batch}));
    EXPECT_EQ(out[1].At(0), 7 + batch);
  }
}

}  // namespace
}  // namespace shakedown
