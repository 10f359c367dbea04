#include <gtest/gtest.h>
#include <algorithm>
#include <random>

#include "runtime/stream_order.h"

namespace shakedown {
namespace {

// Whether each piece of work follows each earlier one, through its stream and the waits.
std::vector<std::vector<bool>> Follows(const std::vector<StreamWork>& work,
                                       const std::vector<std::vector<int>>& waits) {
  std::vector follows(work.size(), std::vector<bool>(work.size()));
  for (size_t i = 0; i < work.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (work[j].stream != work[i].stream && std::ranges::count(waits[i], j) == 0) continue;
      follows[i][j] = true;
      for (size_t k = 0; k < j; ++k) follows[i][k] = follows[i][k] || follows[j][k];
    }
  }
  return follows;
}

TEST(StreamOrder, WorkWaitsForAllThatItConflictsWithAndNothingElse) {
  const std::array<std::byte, 200> memory{};
  int unordered = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    const auto range = [&] { return std::span(memory).subspan(random() % 180, 1 + random() % 20); };
    std::vector<StreamWork> work(30);
    for (StreamWork& each : work) {
      each = {static_cast<Stream>(random() % kStreamCount), {{range(), range()}, {range()}}};
    }
    const std::vector<std::vector<int>> waits = WaitsOf(work);
    const std::vector<std::vector<bool>> follows = Follows(work, waits);
    for (size_t i = 0; i < work.size(); ++i) {
      for (size_t j = 0; j < i; ++j) {
        const bool conflicts = work[i].footprint.ConflictsWith(work[j].footprint);
        ASSERT_TRUE(follows[i][j] || !conflicts) << "seed " << seed;
        ASSERT_TRUE(conflicts || std::ranges::count(waits[i], j) == 0) << "seed " << seed;
        unordered += follows[i][j] ? 0 : 1;
      }
    }
  }
  EXPECT_GT(unordered, 0);
}

TEST(EarliestPlaces, AnUpdateFollowsTheLastUseOfItsWeightAndGradient) {
  const std::array<std::byte, 4> memory{};
  const auto byte = [&](int index) { return std::vector{std::span(memory).subspan(index, 1)}; };
  const auto step = [&](Phase phase, int read, int written) {
    return StreamWork{.footprint = {byte(read), byte(written)}, .phase = phase};
  };
  // Bytes 0 and 1 are weights, and 2 and 3 their gradients.
  std::vector<StreamWork> work = {step(Phase::kBackward, 0, 2),  step(Phase::kBackward, 0, 3),
                                  step(Phase::kBackward, 1, 3),  step(Phase::kOptimizer, 3, 1),
                                  step(Phase::kOptimizer, 2, 0), step(Phase::kOptimizer, 1, 2)};
  EXPECT_EQ(EarliestPlaces(work), (std::vector{0, 1, 2, 2, 1, 2}));
  work[1].stream = Stream::kCommunication;
  EXPECT_EQ(EarliestPlaces(work), (std::vector{0, 1, 2, 3, 4, 5}));
}

}  // namespace
}  // namespace shakedown
