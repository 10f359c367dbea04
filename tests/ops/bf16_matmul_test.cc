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

// On bf16 instructions, the weights and their gradients are rounded before each matmul too.
TEST(BFloat16Matmuls, GiveAttentionAndItsGradientsWithinRounding) {
  std::mt19937 random(4);
  for (int round = 0; round < 12 && !HasFailure(); ++round) {
    const auto length = 1 + random() % 130;
    const auto width = 1 + random() % 40;
    const auto program_in = [&](const char* type) {
      return Parse(fmt::format(
          R"(feed %q: {0}[2,{1},4,{2}]  feed %k: {0}[2,{1},2,{2}]  feed %v: {0}[2,{1},2,{2}]
          feed %dy: {0}[2,{1},4,{2}]
          scaled_dot_product_attention(Q=%q, K=%k, V=%v) {3} -> (Out=%y, LogSumExp=%sums)
          scaled_dot_product_attention_grad(Q=%q, K=%k, V=%v, Out=%y, LogSumExp=%sums, Out@GRAD=%dy)
              {3} -> (Q@GRAD=%dq, K@GRAD=%dk, V@GRAD=%dv)
          output [%y, %dq, %dk, %dv])",
          type, length, width, round % 2 == 0 ? "{causal=false}" : "{causal=true, window=21}"));
    };
    const Program fp32 = program_in("f32");
    Tensors half_feeds;
    Tensors fp32_feeds;
    for (const ValueId feed : fp32.feeds) {
      half_feeds.push_back(Downcast(RandomTensor(fp32.type(feed), feed), DType::kBFloat16));
      fp32_feeds.push_back(Upcast(half_feeds.back()));
    }
    const Tensors ours = Runner(program_in("bf16")).Step(half_feeds);
    for (size_t i = 0; const HostTensor& expected : Runner(fp32).Step(fp32_feeds))
      EXPECT_TRUE(Close(Numbers(Upcast(ours[i++])), Numbers(expected), 0x1p-6, 0.5))
          << ToText(fp32);
  }
}

}  // namespace
}  // namespace shakedown
