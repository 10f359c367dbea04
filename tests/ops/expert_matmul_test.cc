#include <random>

#include "graph/backward.h"
#include "ops/matmul/expert_matmul.h"
#include "runtime/parallel.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"
#include "tuner/doctor/self_test.h"

namespace shakedown {
namespace {

// The result and the gradients of its sum of squares. Written out, each row gets a copy of its
// expert's weight.
Program ExpertProgram(const ExpertShape& shape, int64_t chosen, bool written_out) {
  Builder builder(Ops());
  const int64_t tokens = shape.rows / chosen;
  const ValueId x =
      builder.Feed("x", {DType::kFloat32, {tokens, chosen / shape.sharing, shape.inputs}});
  Shape each = {shape.outputs, shape.inputs};
  if (!shape.transposed) std::swap(each[0], each[1]);
  const ValueId w = builder.Feed("w", {DType::kFloat32, {shape.experts, each[0], each[1]}});
  const ValueId ids = builder.Feed("ids", {DType::kInt64, {tokens, chosen}});
  const auto reshaped = [&](ValueId value, const Shape& to) {
    return builder.Emit("reshape2", {{"X", value}}, {{"shape", to}});
  };
  ValueId out = kNoValue;
  if (written_out) {
    const ValueId copies = builder.Emit("index_select", {{"X", w}, {"Index", reshaped(ids, {-1})}});
    out = builder.Emit("matmul_v2",
                       {{"X", reshaped(x, {0, 0, 1, -1})},
                        {"Y", reshaped(copies, {tokens, chosen, each[0], each[1]})}},
                       {{"trans_y", shape.transposed}});
  } else {
    out = builder.Emit("expert_matmul", {{"X", x}, {"W", w}, {"Experts", ids}},
                       {{"trans_w", shape.transposed}});
  }
  builder.Output(out);
  const ValueId loss = builder.Emit("squared_l2_norm", {{"X", out}});
  for (const ValueId gradient : AppendBackward(builder, loss, {x, w})) builder.Output(gradient);
  return std::move(builder).Finish();
}

TEST(ExpertMatmul, RoutingFillsEachRanksSlotsInOrderAndEmptySlotsGiveZeros) {
  const Program program = Parse(R"(feed %ids: i64[2,2]  feed %x: f32[8,1,1]  feed %w: f32[2,1,1]
      route_tokens(Experts=%ids) {experts=4, ranks=2, slots=4} -> (Slots=%slots, Rows=%rows, Tokens=%tokens, LocalExperts=%local)
      reshape2(X=%local) {shape=[8,1]} -> (Out=%column)
      expert_matmul(X=%x, W=%w, Experts=%column) {filled_slots=1} -> (Out=%y)
      output [%slots, %rows, %tokens, %local, %y])");
  const Tensors out = Runner(program).Step({Tensor({DType::kInt64, {2, 2}}, {3, 0, 2, 3}),
                                            Floats({8, 1, 1}, {1, 2, 3, 4, 5, 6, 7, 8}),
                                            Floats({2, 1, 1}, {10, 100})});
  const std::vector<std::vector<double>> expected = {{4, 0, 5, 6},
                                                     {1, 0, 0, 0, 0, 2, 3, 0},
                                                     {0, 0, 0, 0, 0, 1, 1, 0},
                                                     {0, -1, -1, -1, 1, 0, 1, -1},
                                                     {10, 0, 0, 0, 500, 60, 700, 0}};
  for (size_t i = 0; i < out.size(); ++i) EXPECT_EQ(Numbers(out[i]), expected[i]) << i;
}

TEST(ExpertMatmul, EqualsAMatmulForEachRowOnAnyThreads) {
  std::mt19937 random(5);
  const auto draw = [&](int64_t most) {
    return std::uniform_int_distribution<int64_t>(1, most)(random);
  };
  for (int round = 0; round < 24 && !HasFailure(); ++round) {
    const int64_t chosen = draw(3);
    const ExpertShape shape{chosen * draw(round % 4 == 0 ? 2000 : 30),
                            round % 2 == 0 ? chosen : 1,
                            draw(6),
                            draw(30),
                            draw(30),
                            round % 3 > 0};
    const Program grouped = ExpertProgram(shape, chosen, false);
    Tensors feeds;
    for (const ValueId feed : grouped.feeds)
      feeds.push_back(RandomTensor(grouped.type(feed), feed));
    // The last experts are chosen seldom, or never.
    for (int64_t& id : feeds[2].As<int64_t>()) id = draw(draw(shape.experts)) - 1;
    SetThreadCount(1);
    const Tensors actual = Runner(grouped).Step(feeds);
    for (size_t i = 0;
         const HostTensor& tensor : Runner(ExpertProgram(shape, chosen, true)).Step(feeds)) {
      const std::vector<double> right = Numbers(tensor);
      EXPECT_TRUE(Close(Numbers(actual[i++]), right, 2e-5, 1 + std::ranges::max(right)))
          << ToText(grouped);
    }
    SetThreadCount(3);
    EXPECT_EQ(Difference(Runner(grouped).Step(feeds), actual, 0), "");
    feeds[2].As<int64_t>()[0] = shape.experts;
    EXPECT_ERROR(kOutOfRange, "element 0 of ids", Runner(grouped).Step(feeds));
  }
}

}  // namespace
}  // namespace shakedown
