#include <random>

#include "graph/half_float.h"
#include "runtime/parallel.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

// On a processor with bf16 instructions they take an even depth, and all else is widened.
TEST(BFloat16Matmuls, AreTheRoundedProductsOfTheUpcastOperands) {
  std::mt19937 random(3);
  for (int round = 0; round < 40 && !HasFailure(); ++round) {
    SetThreadCount(1 + round % 3);
    const auto size = [&] { return 1 + random() % (random() % 3 == 0 ? 700 : 70); };
    const auto m = size();
    const auto n = size();
    const auto k = size() * (round % 5 == 0 ? 1 : 2);
    const bool flips_x = round % 2 == 0;
    const bool flips_y = round % 4 < 2;
    const auto program_in = [&](const char* type) {
      return Parse(
          fmt::format("feed %x: {0}[{1},{2}]  feed %y: {0}[{3},{4}]  matmul(X=%x, Y=%y) "
                      "{{transpose_X={5}, transpose_Y={6}, alpha=0.5}} -> (Out=%out)  output %out",
                      type, flips_x ? k : m, flips_x ? m : k, flips_y ? n : k, flips_y ? k : n,
                      flips_x, flips_y));
    };
    const Program fp32 = program_in("f32");
    Tensors half_feeds;
    Tensors fp32_feeds;
    for (const ValueId feed : fp32.feeds) {
      half_feeds.push_back(Downcast(RandomTensor(fp32.type(feed), feed), DType::kBFloat16));
      fp32_feeds.push_back(Upcast(half_feeds.back()));
    }
    const HostTensor ours = Upcast(Runner(program_in("bf16")).Step(half_feeds)[0]);
    EXPECT_TRUE(Close(Numbers(ours), Numbers(Runner(fp32).Step(fp32_feeds)[0]), 0x1p-8, 1e-2))
        << ToText(fp32);
  }
}

}  // namespace
}  // namespace shakedown
