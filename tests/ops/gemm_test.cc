#include <random>

#include "ops/matmul/gemm_cpu.h"
#include "runtime/parallel.h"
#include "tests/support/assertions.h"
#include "tests/support/runner.h"

namespace shakedown {
namespace {

std::vector<double> PlainMatmul(const Gemm& gemm, std::vector<double> c) {
  for (int64_t row = 0; row < gemm.m; ++row) {
    for (int64_t column = 0; column < gemm.n; ++column) {
      double sum = 0;
      for (int64_t i = 0; i < gemm.k; ++i)
        sum += static_cast<double>(*gemm.a.At(row, i)) * *gemm.b.At(i, column);
      double& element = c[row * gemm.c_stride + column];
      element = gemm.alpha * sum + (gemm.accumulate ? element : 0);
    }
  }
  return c;
}

// One side at a time is long enough to span blocks. The gaps between C's rows must stay untouched.
TEST(Gemm, MatchesPlainLoopsOnRandomShapes) {
  ForEachInstructionSet([](const std::string& name, const KernelRegistry& /*kernels*/) {
    std::mt19937 random(7);
    const auto below = [&](int64_t limit) { return static_cast<int64_t>(random() % limit); };
    for (int round = 0; round < 60; ++round) {
      Shape sizes = {1 + below(40), 1 + below(80), 1 + below(40)};
      if (round % 4 != 3) sizes[round % 4] += below(1300);
      Gemm gemm{.m = sizes[0],
                .n = sizes[1],
                .k = sizes[2],
                .alpha = round % 2 == 0 ? 1 : -0.5F,
                .accumulate = below(2) == 0};
      const auto operand = [&](int64_t rows, int64_t columns, bool transposed,
                               HostTensor& storage) {
        if (transposed) std::swap(rows, columns);
        storage = RandomTensor({DType::kFloat32, {rows, columns + below(3)}}, random());
        return Matrix{storage.As<float>().data(), storage.type.shape[1], transposed};
      };
      HostTensor a;
      HostTensor b;
      HostTensor c;
      gemm.a = operand(gemm.m, gemm.k, below(2) == 0, a);
      gemm.b = operand(gemm.k, gemm.n, below(2) == 0, b);
      gemm.c_stride = operand(gemm.m, gemm.n, false, c).stride;
      gemm.c = c.As<float>().data();
      const std::vector<double> expected = PlainMatmul(gemm, Numbers(c));

      SetThreadCount(1 + static_cast<int>(below(5)));
      const int64_t scratch_bytes = ThreadCount() * GemmScratchFloats(gemm.m, gemm.n, gemm.k) * 4;
      const std::unique_ptr<void, decltype(&std::free)> scratch(
          std::aligned_alloc(64, scratch_bytes), std::free);
      ParallelGemm(gemm, static_cast<float*>(scratch.get()));
      EXPECT_TRUE(Close(Numbers(c), expected, 3e-5)) << name << ", round " << round;
    }
  });
}

}  // namespace
}  // namespace shakedown
