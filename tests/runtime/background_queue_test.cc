#include "runtime/background_queue.h"

#include <gtest/gtest.h>

#include "base/error.h"

namespace shakedown {
namespace {

TEST(BackgroundQueue, NamesAJobThatFailedBeforeItWasAwaited) {
  BackgroundQueue queue([](int job) { Require(job != 7, "job {} fails", job); }, 2, true);
  queue.Submit(3);
  queue.Submit(7);
  // No job is as early as 0, so only the failure ends this.
  while (queue.Unfinished(0) < 0) std::this_thread::yield();
  EXPECT_EQ(queue.Unfinished(0), 7);
  EXPECT_THROW(queue.FinishOldest(), Error);
}

}  // namespace
}  // namespace shakedown
