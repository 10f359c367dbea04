#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

constexpr int64_t kDraws = 40000;

std::vector<double> Draw(const std::string& op, uint64_t seed = 0, int step = 0) {
  Runner runner(
      Parse(fmt::format("fill_constant() {{shape=[{}], value=1}} -> (Out=%ones)\n{}\noutput %x",
                        kDraws, op)),
      {.seed = seed});
  for (int i = 0; i < step; ++i) runner.Step();
  return Numbers(runner.Step()[0]);
}

// Kolmogorov and Smirnov's test, at a level of about one in a thousand.
void ExpectDistribution(std::vector<double> draws,
                        const std::function<double(double)>& cumulative) {
  std::ranges::sort(draws);
  double distance = 0;
  for (size_t i = 0; i < draws.size(); ++i) {
    ASSERT_TRUE(std::isfinite(draws[i]));
    distance = std::max(distance,
                        std::abs(cumulative(draws[i]) - (static_cast<double>(i) + 0.5) / kDraws));
  }
  EXPECT_LT(distance, 1.95 / std::sqrt(kDraws));
}

TEST(RandomOps, UniformAndGaussianHaveTheirDistributions) {
  ExpectDistribution(Draw("uniform_random() {shape=[40000], min=-2, max=3} -> (Out=%x)"),
                     [](double x) { return (x + 2) / 5; });
  ExpectDistribution(Draw("gaussian_random() {shape=[40000], mean=1, std=2} -> (Out=%x)"),
                     [](double x) { return std::erfc((1 - x) / 2 / std::sqrt(2)) / 2; });
}

TEST(RandomOps, DrawsDependOnSeedIdAndStepAlone) {
  const auto op = [](const char* attribute) {
    return fmt::format("uniform_random() {{shape=[40000], {}}} -> (Out=%x)", attribute);
  };
  const std::vector<double> draws = Draw(op("random_id=4"));
  EXPECT_EQ(draws, Draw("uniform_random() {shape=[3]} -> (Out=%other)\n" + op("random_id=4")));
  for (const auto& other :
       {Draw(op("random_id=5")), Draw(op("random_id=4"), 1), Draw(op("random_id=4"), 0, 1)}) {
    const double correlation =
        3 * std::inner_product(draws.begin(), draws.end(), other.begin(), 0.0) / kDraws;
    EXPECT_LT(std::abs(correlation), 4 / std::sqrt(kDraws));
  }
  EXPECT_EQ(Draw(op("seed=9, random_id=1"), 1), Draw(op("seed=9, random_id=2"), 2));
}

TEST(RandomOps, DropoutDropsAndScalesAsPaddleDoes) {
  const auto expect = [](const char* attributes, double dropped, double factor) {
    const std::vector<double> out =
        Draw(fmt::format("dropout(X=%ones) {{{}}} -> (Out=%x)", attributes));
    const auto zeros = std::ranges::count(out, 0);
    EXPECT_NEAR(static_cast<double>(zeros) / kDraws, dropped,
                4 * std::sqrt(dropped * (1 - dropped) / kDraws));
    EXPECT_EQ(zeros + std::ranges::count(out, static_cast<float>(factor)), kDraws) << attributes;
  };
  expect("dropout_prob=0.25", 0.25, 1);
  expect("dropout_prob=0.25, is_test=true", 0, 0.75);
  expect(R"(dropout_prob=0.25, dropout_implementation="upscale_in_train")", 0.25, 4.0 / 3);
  expect(R"(dropout_prob=0.25, dropout_implementation="upscale_in_train", is_test=true)", 0, 1);
  expect(R"(dropout_prob=1, dropout_implementation="upscale_in_train")", 1, 1);
}

}  // namespace
}  // namespace shakedown
