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
      output [%sum, %max, %min, %own, %second])");
  OnRanks(3, [&](int rank, const Resources& resources) {
    const std::vector<double> own = {rank + 1.0, -10.0 * rank};
    const Tensors out = Runner(program, {.resources = resources}).Step({Floats({2}, own)});
    const std::vector<std::vector<double>> expected = {{6, -30}, {3, 0}, {1, -20}, own, {2, -10}};
    for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(Numbers(out[i]), expected[i]) << i;
  });
}

TEST(CollectiveOps, AMissingGroupIsNamedBeforeAnyStep) {
  EXPECT_ERROR(kNotFound,
               "op c_allreduce_sum (writes y): this rank has no process group with ring id 12",
               Runner(Parse("feed %x: f32[2]  c_allreduce_sum(X=%x) {ring_id=12} -> (Out=%y)")));
}

}  // namespace
}  // namespace shakedown
