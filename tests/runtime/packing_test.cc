#include "runtime/packing.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace shakedown {
namespace {

testing::AssertionResult IsSafe(const std::vector<LiveInterval>& intervals,
                                const Packing& packing) {
  for (size_t i = 0; i < intervals.size(); ++i) {
    const LiveInterval& a = intervals[i];
    if (packing.offsets[i] < 0 || packing.offsets[i] + a.bytes > packing.bytes)
      return testing::AssertionFailure() << i << " is out of bounds";
    for (size_t j = 0; j < i; ++j) {
      const LiveInterval& b = intervals[j];
      if (a.first <= b.last && b.first <= a.last &&
          packing.offsets[i] < packing.offsets[j] + b.bytes &&
          packing.offsets[j] < packing.offsets[i] + a.bytes)
        return testing::AssertionFailure() << i << " overlaps " << j;
    }
  }
  return testing::AssertionSuccess();
}

TEST(Packing, IsSafeWhateverTheFamiliesClaim) {
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
    std::vector<LiveInterval> intervals(1 + below(120));
    const int micro_batches = seed % 10 == 0 ? 1'000'000 : 12;
    for (LiveInterval& interval : intervals) {
      const int first = below(60) - 1;
      interval = {int64_t{256} * below(3),
                  first,
                  first + below(15),
                  below(6) - 1,
                  seed % 2 == 0 ? below(micro_batches) : (first + 1) / 5,
                  below(2) == 0};
    }
    ASSERT_TRUE(IsSafe(intervals, Pack(intervals, {1 + below(5), below(60)}))) << "seed " << seed;
  }
}

// A loop whose values live for up to `in_flight` iterations, or a few for one more.
std::vector<LiveInterval> Loop(unsigned seed, int in_flight, int iterations) {
  constexpr int kTasks = 20;
  std::mt19937 random(seed);
  std::vector<LiveInterval> intervals;
  for (int family = 0; family < 25; ++family) {
    const int64_t bytes = 256 * static_cast<int64_t>(1 + random() % 9);
    const int first = 1 + static_cast<int>(random() % kTasks);
    const int length = static_cast<int>(random() % (kTasks * in_flight + 4));
    for (int i = 0; i < iterations; ++i)
      intervals.push_back(
          {bytes, first + i * kTasks, first + i * kTasks + length, family, i, true});
  }
  return intervals;
}

TEST(Packing, ALoopTakesTheSameBytesForAnyNumberOfIterations) {
  for (unsigned seed = 0; seed < 40; ++seed) {
    const int in_flight = 1 + static_cast<int>(seed % 4);
    const int64_t bytes = Pack(Loop(seed, in_flight, 2 * in_flight + 2), {in_flight}).bytes;
    for (int iterations = 2 * in_flight + 3; iterations < 3 * in_flight + 6; ++iterations) {
      const std::vector<LiveInterval> loop = Loop(seed, in_flight, iterations);
      const Packing packing = Pack(loop, {in_flight});
      ASSERT_TRUE(IsSafe(loop, packing)) << "seed " << seed;
      ASSERT_EQ(packing.bytes, bytes) << "seed " << seed << ", " << iterations << " iterations";
    }
  }
}

}  // namespace
}  // namespace shakedown
