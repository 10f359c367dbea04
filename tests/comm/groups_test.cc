#include <future>

#include "comm/group_map.h"
#include "comm/join/join_groups.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

// Sizes on both sides of the limits between the algorithms, and of one piece.
TEST(ShmGroup, ReducesAndBroadcastsAnySize) {
  for (const int ranks : {1, 2, 3, 5}) {
    OnRanks(ranks, [&](int rank, const Resources& resources) {
      auto& group = resources.Get<ProcessGroup>(0);
      for (const int64_t count : {1, 3, 3000, 32768, 70001}) {
        const auto input = [&](int member) {
          return RandomTensor({DType::kFloat32, {count}}, member);
        };
        // In member order and in float, so every rank must have exactly these bits.
        HostTensor expected = input(0);
        for (int member = 1; member < ranks; ++member) {
          const HostTensor term = input(member);
          for (int64_t i = 0; i < count; ++i) expected.As<float>()[i] += term.As<float>()[i];
        }
        HostTensor own = input(rank);
        group.AllReduce(own.bytes.data(), own.bytes.data(), count, DType::kFloat32,
                        Reduction::kSum);
        EXPECT_TRUE(own.bytes == expected.bytes) << ranks << " ranks, " << count;
        group.Broadcast(input(rank).bytes.data(), own.bytes.data(), 4 * count, ranks - 1);
        EXPECT_TRUE(own.bytes == input(ranks - 1).bytes) << ranks << " ranks, " << count;
      }
    });
  }
}

TEST(ShmGroup, NoRankPassesABarrierEarly) {
  std::atomic<int> arrivals = 0;
  OnRanks(4, [&](int /*rank*/, const Resources& resources) {
    for (int round = 1; round <= 500; ++round) {
      ++arrivals;
      resources.Get<ProcessGroup>(0).Barrier();
      EXPECT_GE(arrivals, 4 * round);
    }
  });
}

TEST(ShmGroup, CollectivesThatDoNotMatchFailOnEveryRank) {
  OnRanks(2, [](int rank, const Resources& resources) {
    std::array<float, 2> data{};
    EXPECT_ERROR(kInvalidArgument, "an all-reduce of 8 bytes",
                 resources.Get<ProcessGroup>(0).AllReduce(data.data(), data.data(), 1 + rank,
                                                          DType::kFloat32, Reduction::kSum));
  });
}

TEST(Groups, AreMatchedByMembersWhateverTheirIds) {
  // Group 12 means a different group on each rank, and {2, 0} is there twice.
  const std::vector<GroupMap> maps = {{{12, {2, 0}}, {13, {0, 1}}, {14, {2, 0}}},
                                      {{12, {0, 1}}, {13, {2, 0}}},
                                      {{12, {2, 0}}, {20, {2, 0}}}};
  const std::vector<std::map<int64_t, int64_t>> first_members = {
      {{12, 2}, {13, 0}, {14, 2}}, {{12, 0}}, {{12, 2}, {20, 2}}};
  const ScratchFolder folder;
  std::vector<std::future<void>> ranks(3);
  for (int rank = 0; rank < 3; ++rank) {
    ranks[rank] = std::async(std::launch::async, [&, rank] {
      FolderStore store(folder.path());
      std::map<int64_t, int64_t> heard;
      const JoinedGroups joined = JoinGroups(maps[rank], rank, 3, store, true);
      for (const auto& [group_id, group] : joined.by_id) {
        const int64_t own = rank;
        group->Broadcast(&own, &heard[group_id], sizeof own, 0);
      }
      EXPECT_EQ(heard, first_members[rank]);
    });
  }
  for (auto& rank : ranks) rank.get();
}

TEST(Groups, BadMapsAreRefused) {
  EXPECT_ERROR(kInvalidArgument, "group 3 lists rank 2, but the world size is 2",
               CheckGroups({{3, {0, 2}}}, 2));
  EXPECT_ERROR(kInvalidArgument, "lists rank 1 twice", CheckGroups({{0, {1, 1}}}, 2));
  EXPECT_ERROR(kInvalidArgument, "has no members", CheckGroups({{0, {}}}, 2));
}

}  // namespace
}  // namespace shakedown
