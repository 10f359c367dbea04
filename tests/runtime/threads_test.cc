#include "tests/support/command.h"

namespace shakedown {
namespace {

using Threads = CommandTest;

// The loader, the reader and the collectives each have a thread, which ThreadSanitizer watches. It
// cannot see into OpenMP's library, so kernels get one.
TEST_F(Threads, BesideTheStepsChangeNoBit) {
  for (const char* strategy : {"dp=2,zero=3", "tp=2,recompute=full", "dp=2,pp=2,micro_batch=1"}) {
    Pack("trial", fmt::format("{} --overwrite --strategy {}", kTinyGpt2, strategy));
    const std::string replay = "trial --threads 1" + std::string(kFewSteps) + " --overlap ";
    const TrialResult beside = Replay(replay + "on");
    EXPECT_TRUE(Succeeded(beside));
    EXPECT_EQ(beside.losses, Replay(replay + "off").losses);
  }
}

}  // namespace
}  // namespace shakedown
