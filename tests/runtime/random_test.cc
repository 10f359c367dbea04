#include "runtime/cpu/random_fill.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

// The known answers that come with the Random123 library.
TEST(Threefry, GivesThePublishedAnswers) {
  EXPECT_EQ(Threefry({0, 0}, {0, 0}), (RandomWords{0x6b200159, 0x99ba4efe}));
  EXPECT_EQ(Threefry({~0U, ~0U}, {~0U, ~0U}), (RandomWords{0x1cb996fc, 0xbb002be7}));
  EXPECT_EQ(Threefry({0x13198a2e, 0x03707344}, {0x243f6a88, 0x85a308d3}),
            (RandomWords{0xc4923a9c, 0x483df7a0}));
}

TEST(Threefry, VectorisedFillsFollowTheIndexAcrossAWordBoundary) {
  ForEachInstructionSet([](const std::string& name, const KernelRegistry& /*kernels*/) {
    const RandomKey key = MakeRandomKey(1, 2, 3);
    const int64_t first = (int64_t{1} << 32) - 301;
    std::vector<float> draws(1001);
    FillUniform(key, first, 0, 1, draws);
    for (int64_t i = 0; i < std::ssize(draws); ++i) {
      ASSERT_EQ(draws[i], UnitFloat(Threefry(key, SplitWords(first + i)).first)) << name;
    }
  });
}

}  // namespace
}  // namespace shakedown
