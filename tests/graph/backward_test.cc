#include "graph/backward.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

Tensors GradientsOf(const std::string& text, const Tensors& feeds) {
  const Program forward = Parse(text);
  Builder builder(Ops(), forward);
  const Values gradients = AppendBackward(builder, forward.Find("loss"), forward.feeds);
  for (size_t i = 0; i < gradients.size(); ++i) {
    EXPECT_EQ(builder.program().name(gradients[i]), GradName(forward.name(forward.feeds[i])));
    builder.Output(gradients[i]);
  }
  return Runner(std::move(builder).Finish()).Step(feeds);
}

TEST(Backward, SumsOverUsesAndGivesZerosToWhatIsUnused) {
  // loss = sum(x * x + x + second half of y)
  const Tensors gradients =
      GradientsOf(R"(feed %x: f32[2]  feed %y: f32[4]  feed %unused: f32[1]
      elementwise_mul(X=%x, Y=%x) -> (Out=%squares)
      split(X=%y) {num=2} -> (Out=[%first, %second])
      sum(X=[%squares, %x, %second]) -> (Out=%all)
      reduce_sum(X=%all) -> (Out=%loss))",
                  {Floats({2}, {3, -4}), Floats({4}, {1, 2, 3, 4}), Floats({1}, {5})});
  EXPECT_EQ(Numbers(gradients[0]), (std::vector<double>{7, -7}));
  EXPECT_EQ(Numbers(gradients[1]), (std::vector<double>{0, 0, 1, 1}));
  EXPECT_EQ(Numbers(gradients[2]), (std::vector<double>{0}));
}

TEST(Backward, RefusesWhatItCannotDifferentiate) {
  EXPECT_ERROR(kUnimplemented, "op elementwise_mod has no gradient",
               GradientsOf("feed %x: f32[1]  elementwise_mod(X=%x, Y=%x) -> (Out=%loss)", {}));
  EXPECT_ERROR(kUnimplemented, "op conditional_block has no gradient",
               GradientsOf(R"(feed %x: f32[1]
      fill_constant() {shape=[1], dtype=0} -> (Out=%c)  fill_constant() {shape=[1]} -> (Out=%zero)
      if %c { exp(X=%x) -> (Out=%e)  yield %e } else %zero -> %loss)",
                           {}));
  EXPECT_ERROR(kInvalidArgument, "must be one number",
               GradientsOf("feed %x: f32[3]  relu(X=%x) -> (Out=%loss)", {}));
}

}  // namespace
}  // namespace shakedown
