#include <thread>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

TEST(CollectiveOps, CombineTheRanksTensors) {
  const Program program = Parse(R"(feed %x: f32[2]
      c_allreduce_sum(X=%x) -> (Out=%sum)
      c_allreduce_max(X=%x) -> (Out=%max)
      c_allreduce_min(X=%x) -> (Out=%min)
      barrier(X=%x) -> (Out=%own)
      c_broadcast(X=%x) {root=1} -> (Out=%second)
      collective_permute(X=%x) -> (Out=%passed)
      output [%sum, %max, %min, %own, %second, %passed])");
  OnRanks(3, [&](int rank, const Resources& resources) {
    const std::vector<double> own = {rank + 1.0, -10.0 * rank};
    const Tensors out = Runner(program, {.resources = resources}).Step({Floats({2}, own)});
    const std::vector<std::vector<double>> expected = {
        {6, -30}, {3, 0},   {1, -20},
        own,      {2, -10}, {(rank + 2) % 3 + 1.0, -10.0 * ((rank + 2) % 3)}};
    for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(Numbers(out[i]), expected[i]) << i;
  });
}

TEST(CollectiveOps, MoveThePartsOfTensorsOfAnySize) {
  for (const int64_t part : {1, 70001}) {
    const Program program = Parse(fmt::format(R"(feed %x: f32[3,{0}]  feed %y: bf16[3]
        c_allgather(X=%x) {{nranks=3}} -> (Out=%gathered)
        c_reducescatter(X=[%x, %y]) {{nranks=3}} -> (Out=[%scattered, %narrow])
        alltoall(X=%x) -> (Out=%exchanged)
        c_reduce_sum(X=%x) {{root_id=2}} -> (Out=%reduced)
        take_part(X=%x) {{parts=3, ring_id=0}} -> (Out=%own)
        output [%gathered, %scattered, %narrow, %exchanged, %reduced, %own])",
                                              part));
    // Rank r has 10 r + i in row i.
    const auto rows = [&](const std::vector<double>& values) {
      std::vector<double> numbers;
      for (const double value : values) numbers.insert(numbers.end(), part, value);
      return numbers;
    };
    OnRanks(3, [&](int rank, const Resources& resources) {
      const double r = rank;
      const std::vector<double> own = rows({10 * r, 10 * r + 1, 10 * r + 2});
      const Tensors out =
          Runner(program, {.resources = resources})
              .Step({Floats({3, part}, own),
                     Tensor({DType::kBFloat16, {3}}, {rank == 0 ? 256.0 : 1, r, 2})});
      // 256 + 1 + 1 is 258 only if it is rounded once.
      const std::vector<std::vector<double>> expected = {rows({0, 1, 2, 10, 11, 12, 20, 21, 22}),
                                                         rows({30 + 3 * r}),
                                                         {rank == 0 ? 258 : 3 * r},
                                                         rows({r, 10 + r, 20 + r}),
                                                         rank == 2 ? rows({30, 33, 36}) : own,
                                                         rows({11 * r})};
      for (size_t i = 0; i < out.size(); ++i) EXPECT_TRUE(Numbers(out[i]) == expected[i]) << i;
    });
  }
}

TEST(CollectiveOps, FacingSendsPassEachOtherAndNoneIsBuffered) {
  std::atomic<bool> receiving = false;
  OnRanks(2, [&](int rank, const Resources& resources) {
    const auto step = [&](const std::string& op, const HostTensor& tensor) {
      return Runner(Parse(fmt::format("feed %x: {}  {}", ToString(tensor.type),
                                      fmt::format(fmt::runtime(op), 1 - rank))),
                    {.resources = resources})
          .Step({tensor});
    };
    const TensorType large{DType::kFloat32, {300001}};
    const Tensors out = step(
        "send_recv(X=%x) {{peer={}, dtypes=[5], ranks=[1], shape_concat=[300001]}} -> (Out=%y)  "
        "output %y",
        RandomTensor(large, rank));
    EXPECT_TRUE(out[0].bytes == RandomTensor(large, 1 - rank).bytes);
    if (rank == 0) {
      step("send_recv(X=%x) {{peer={}}} -> ()", Floats({1}, {7}));
      EXPECT_TRUE(receiving);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
    receiving = true;
    EXPECT_EQ(step("send_recv() {{peer={}, dtypes=[5], ranks=[1], shape_concat=[1]}} -> (Out=%y)  "
                   "output %y",
                   Floats({1}, {0}))[0]
                  .At(0),
              7);
  });
}

TEST(CollectiveOps, AMissingGroupIsNamedBeforeAnyStep) {
  EXPECT_ERROR(kNotFound,
               "op c_allreduce_sum (writes y): this rank has no process group with ring id 12",
               Runner(Parse("feed %x: f32[2]  c_allreduce_sum(X=%x) {ring_id=12} -> (Out=%y)")));
}

}  // namespace
}  // namespace shakedown
