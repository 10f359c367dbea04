#include "tuner/trial/collective_match.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

constexpr const char* kReceiveFour = "dtypes=[5], ranks=[1], shape_concat=[4]";

RankCalls RankOf(const std::string& ops, GroupMap groups = {{0, {0, 1}}}) {
  const Program main = Parse("feed %x: f32[4]  feed %y: f32[2,2]  feed %z: f32[6]  " + ops);
  return {std::move(groups), std::make_shared<CollectiveCalls>(CallsOf({}, main))};
}

void MatchTwo(const std::string& first, const std::string& second) {
  MatchCollectives({RankOf(first), RankOf(second)});
}

TEST(CollectiveMatch, OnlyWhatTravelsMustAgree) {
  EXPECT_NO_THROW(MatchTwo("c_allreduce_sum(X=[%x, %z]) -> (Out=[%a, %b])",
                           "c_allreduce_sum(X=%y) -> (Out=%c)  c_allreduce_sum(X=%z) -> (Out=%d)"));
  EXPECT_NO_THROW(MatchTwo("barrier(X=%x) -> (Out=%a)", "barrier(X=%z) -> (Out=%a)"));
  EXPECT_NO_THROW(MatchCollectives(
      {RankOf("c_allreduce_sum(X=%x) {ring_id=12} -> (Out=%a)", {{12, {0, 1}}, {13, {1}}}),
       RankOf("c_allreduce_sum(X=%x) {ring_id=13} -> (Out=%a)", {{13, {0, 1}}})}));
}

TEST(CollectiveMatch, ADifferenceNamesBothRanksAndOps) {
  const std::string sum = "c_allreduce_sum(X=%x) -> (Out=%a)";
  EXPECT_ERROR(kInvalidArgument,
               "rank 0 runs c_allreduce_sum of 4 f32 in op c_allreduce_sum (writes a), but rank 1 "
               "runs c_allreduce_sum of 6 f32 in op c_allreduce_sum (writes b)",
               MatchTwo(sum, "c_allreduce_sum(X=%z) -> (Out=%b)"));
  EXPECT_ERROR(kInvalidArgument, "runs c_allreduce_max",
               MatchTwo(sum, "c_allreduce_max(X=%x) -> (Out=%b)"));
  EXPECT_ERROR(kInvalidArgument, "with root 1",
               MatchTwo("c_broadcast(X=%x) -> (Out=%a)", "c_broadcast(X=%x) {root=1} -> (Out=%a)"));
  EXPECT_ERROR(kInvalidArgument, "but rank 0 has no collective left", MatchTwo("", sum));
}

TEST(CollectiveMatch, GroupsMustExistAndFit) {
  const auto on_both = [](const std::string& ops) { MatchTwo(ops, ops); };
  EXPECT_ERROR(kNotFound, "rank 0 has no process group with ring id 3",
               on_both("c_allreduce_sum(X=%x) {ring_id=3} -> (Out=%a)"));
  EXPECT_ERROR(kInvalidArgument, "nranks is 4, but the group has 2",
               on_both("c_allgather(X=%x) {nranks=4} -> (Out=%a)"));
  EXPECT_ERROR(kInvalidArgument, "root 2 is outside a group of 2",
               on_both("c_broadcast(X=%x) {root=2} -> (Out=%a)"));
  EXPECT_ERROR(kInvalidArgument, "rank 0 has a group of ranks 0, 1 that rank 1 lacks",
               MatchCollectives({RankOf(""), RankOf("", {{0, {1, 0}}})}));
}

TEST(CollectiveMatch, TwoRingsTakenInOppositeOrdersWouldHang) {
  const GroupMap group_ids = {{0, {0, 1}}, {1, {0, 1}}};
  const std::string first = "c_allreduce_sum(X=%x) -> (Out=%a)  ";
  const std::string second = "c_allreduce_sum(X=%x) {ring_id=1} -> (Out=%b)  ";
  EXPECT_ERROR(
      kInvalidArgument, "but rank 1 waits for rank 0 in op c_allreduce_sum (writes b)",
      MatchCollectives({RankOf(first + second, group_ids), RankOf(second + first, group_ids)}));
}

TEST(CollectiveMatch, ASendWaitsForItsReceive) {
  const auto send = [](int peer, const char* tensor = "x") {
    return fmt::format("send_recv(X=%{}) {{peer={}}} -> ()  ", tensor, peer);
  };
  const auto receive = [](int peer, const char* sent = "") {
    return fmt::format("send_recv({}) {{peer={}, {}}} -> (Out=%got)  ", sent, peer, kReceiveFour);
  };
  EXPECT_NO_THROW(MatchTwo(send(1) + receive(1), receive(0) + send(0)));
  EXPECT_NO_THROW(MatchTwo(receive(1, "X=%x"), send(0) + receive(0)));
  EXPECT_NO_THROW(MatchTwo(receive(0, "X=%x"), ""));
  EXPECT_ERROR(kInvalidArgument, "sending 4 f32, but rank 1 waits for rank 0",
               MatchTwo(send(1) + receive(1), send(0) + receive(0)));
  EXPECT_ERROR(kInvalidArgument, "rank 0 sends 6 f32", MatchTwo(send(1, "z"), receive(0)));
}

TEST(CollectiveMatch, TheStartupProgramsAreMatchedToo) {
  const Program startup = Parse("feed %x: f32[4]  c_broadcast(X=%x) -> (Out=%a)");
  const RankCalls eager{{{0, {0, 1}}}, std::make_shared<CollectiveCalls>(CallsOf(startup, {}))};
  EXPECT_ERROR(kInvalidArgument, "the startup programs' collectives do not match",
               MatchCollectives({eager, RankOf("c_broadcast(X=%x) -> (Out=%a)")}));
}

// Ranks that each make their part of one global order of calls cannot hang.
TEST(CollectiveMatch, RandomOrdersMatchUntilOneRankDeparts) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    const int world = 2 + static_cast<int>(random() % 5);
    GroupMap groups;
    for (int group_id = 0; group_id < 4; ++group_id) {
      groups[group_id].resize(world);
      std::iota(groups[group_id].begin(), groups[group_id].end(), 0);
      std::ranges::shuffle(groups[group_id], random);
      groups[group_id].resize(2 + random() % (world - 1));
    }
    std::vector<CollectiveCalls> calls(world);
    for (int i = 0; i < 20; ++i) {
      const auto group_id = static_cast<int64_t>(random() % 4);
      const std::vector<int>& members = groups[group_id];
      const std::string payload = fmt::format("{} f32", 1 + random() % 2);
      if (random() % 2 == 0) {
        for (const int rank : members) calls[rank].step.push_back({"op", group_id, payload});
        continue;
      }
      const auto to = static_cast<int64_t>(1 + random() % (members.size() - 1));
      calls[members[0]].step.push_back({.group_id = group_id, .peer = to, .sent = {payload}});
      calls[members[to]].step.push_back({.group_id = group_id, .peer = 0, .received = {payload}});
    }
    const auto match = [&] {
      std::vector<RankCalls> ranks(world);
      for (int rank = 0; rank < world; ++rank)
        ranks[rank] = {groups, std::make_shared<CollectiveCalls>(calls[rank])};
      MatchCollectives(ranks);
    };
    EXPECT_NO_THROW(match()) << seed;
    std::vector<CollectiveCall>& busiest =
        std::ranges::max_element(calls, {}, [](const auto& one) { return one.step.size(); })->step;
    const auto call = busiest.begin() + static_cast<int64_t>(random() % busiest.size());
    seed % 2 == 0 ? busiest.erase(call) : busiest.insert(call, CollectiveCall(*call));
    EXPECT_ERROR(kInvalidArgument, "do not match", match()) << seed;
  }
}

}  // namespace
}  // namespace shakedown
