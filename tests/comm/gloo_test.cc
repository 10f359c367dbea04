#include <future>

#include "comm/gloo/connect_full_mesh.h"
#include "comm/group_map.h"
#include "comm/join/join_groups.h"
#include "ops/op_table.h"
#include "tests/support/command.h"

namespace shakedown {
namespace {

using Bytes = std::vector<std::byte>;

// What one member has after each collective.
std::vector<Bytes> Outcomes(ProcessGroup& group, int64_t count) {
  const int size = group.size();
  const int last = size - 1;
  const HostTensor input = RandomTensor({DType::kFloat32, {count * size}}, group.index());
  const std::byte* const in = input.bytes.data();
  std::vector<Bytes> all;
  const auto next = [&] { return all.emplace_back(input.bytes.begin(), input.bytes.end()).data(); };
  for (const Reduction reduction : {Reduction::kSum, Reduction::kMax}) {
    std::byte* const same = next();
    group.AllReduce(same, same, count * size - 1, DType::kFloat32, reduction);
  }
  group.Reduce(in, next(), count, DType::kFloat32, last);
  group.ReduceScatter(in, next(), count, DType::kFloat32);
  group.Broadcast(in, next(), 4 * count, last);
  group.AllGather(in, next(), 4 * count);
  group.AllToAll(in, next(), 4 * count);
  Bytes sent(input.bytes.begin(), input.bytes.end());
  const auto halves = [&](std::byte* data) {
    return std::array{std::span(data, count), std::span(data + count, 2 * count)};
  };
  const int own = group.index();
  if (own == 0 || own == last)
    group.SendReceive(last - own, halves(sent.data()), last - own, halves(next()));
  group.SendReceive((own + 1) % size, halves(sent.data()), (own + last) % size, halves(next()));
  group.Barrier();
  return all;
}

// The two signatures of gloo::rendezvous::Context::connectFullMesh.
template <typename StoreParameter>
struct ContextTaking {
  int calls = 0;
  // NOLINTNEXTLINE(performance-unnecessary-value-param): the signature is Gloo's
  void connectFullMesh(StoreParameter /*store*/, std::shared_ptr<int>& /*device*/) { ++calls; }
};

TEST(GlooVersions, AreConnectedBeforeAndSinceApril2025) {
  const auto store = std::make_shared<FolderStore>("unused");
  std::shared_ptr<int> device;
  ContextTaking<Store&> before;
  ContextTaking<std::shared_ptr<Store>> since;
  ConnectFullMesh(before, store, device);
  ConnectFullMesh(since, store, device);
  EXPECT_EQ(before.calls, 1);
  EXPECT_EQ(since.calls, 1);
}

using GlooGroup = CommandTest;

// The largest takes several pieces, and the smallest leaves a member no share.
TEST_F(GlooGroup, GivesTheBitsOfSharedMemory) {
  SetVariable("GLOO_SOCKET_IFNAME", "lo");
  for (const int ranks : {2, 3}) {
    const ScratchFolder near;
    const ScratchFolder far;
    Strings hosts = {"a", "b", "c"};
    std::vector<std::future<bool>> members(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      members[rank] = std::async(std::launch::async, [&, rank] {
        FolderStore near_store(near.path());
        FolderStore far_store(far.path());
        const JoinedGroups shared = JoinGroups({}, rank, ranks, near_store, false);
        JoinedGroups spread;
        try {
          spread = JoinGroups({}, rank, ranks, far_store, false, {}, hosts);
        } catch (const Error& error) {
          EXPECT_TRUE(Contains(error.what(), "this build has no Gloo"));
          return false;
        }
        for (const int64_t count : {1, 1000, 600'001})
          EXPECT_TRUE(Outcomes(*spread.world, count) == Outcomes(*shared.world, count)) << count;
        shared.world->Barrier();
        if (rank == 0) return true;
        EXPECT_ERROR(kUnavailable, "lost the connection", spread.world->Barrier());
        return true;
      });
    }
    bool built = true;
    for (std::future<bool>& member : members) built &= member.get();
    if (!built) GTEST_SKIP() << "this build has no Gloo";
  }
}

}  // namespace
}  // namespace shakedown
