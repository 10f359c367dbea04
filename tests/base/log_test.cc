#include "base/log.h"
#include <fcntl.h>
#include "tests/support/assertions.h"

namespace shakedown {

namespace {

TEST(Log, WritesEachLineAtOnceAndAsItIsGiven) {
  const ScratchFolder folder;
  Logger log("[rank 3] ");
  log.AddFile(Descriptor::Open(folder.path() / "log", O_WRONLY | O_CREAT), "log");
  log.Info("100% {done} %v");
  log.Warning("slow");
  log.Failure({ErrorType::kNotFound, "no file"});
  EXPECT_EQ(ReadFile(folder.path() / "log"),
            "[rank 3] 100% {done} %v\n[rank 3] warning: slow\n[rank 3] NotFoundError: no file\n");
}

TEST(Log, AFullDiskFailsOnlyALogThatHasAName) {
  Logger log;
  log.AddFile(Descriptor::Open("/dev/full", O_WRONLY));
  EXPECT_NO_THROW(log.Info("dropped"));
  log.AddFile(Descriptor::Open("/dev/full", O_WRONLY), "train.log");
  EXPECT_ERROR(kResourceExhausted, "train.log", log.Info("kept"));
}

}  // namespace

}  // namespace shakedown
