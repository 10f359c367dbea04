// Prints the most fp32 GFLOP/s that so many threads reach in multiply-adds on registers alone.
#include <fmt/core.h>

#include "base/strings.h"
#include "runtime/cpu/cpu_device.h"
#include "tuner/format/rank_report.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tools/benchmarks/peak_main.cc"
#include <hwy/foreach_target.h>

#include "base/clock.h"
#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Returns the FLOPs done. Twelve independent sums cover the latency of two units.
double MultiplyAdd(int64_t rounds) {
  constexpr int kSums = 12;
  static thread_local volatile float opaque = 1e-9F;
  const Vec factor = Splat(opaque);
  Vec sums[kSums];  // NOLINT(*-avoid-c-arrays): std::array drops the vector alignment
#pragma GCC unroll 12
  for (Vec& sum : sums) sum = Splat(opaque);
  for (int64_t round = 0; round < rounds; ++round) {
#pragma GCC unroll 12
    for (Vec& sum : sums) sum = hn::MulAdd(factor, factor, sum);
  }
#pragma GCC unroll 12
  for (const Vec& sum : sums) opaque = SumOf(sum);
  return 2.0 * kSums * kLanes * static_cast<double>(rounds);
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(MultiplyAdd);

// The median of several bursts, as a step's time is.
double PeakFlops(int threads) {
  FollowOneDnnsInstructionSet();
  SetThreadCount(threads);
  std::array<double, 15> rates{};
  for (double& rate : rates) {
    const double start = Now();
    ParallelFor(threads, 1, [&](int64_t begin, int64_t /*end*/) {
      const double flops = HWY_DYNAMIC_DISPATCH(MultiplyAdd)(10'000'000);
      if (begin == 0) rate = flops * threads;
    });
    rate /= Now() - start;
  }
  std::ranges::sort(rates);
  return rates[rates.size() / 2];
}

}  // namespace shakedown

int main(int argc, char** argv) {
  const int64_t threads = argc == 2 ? shakedown::ParseInt(argv[1]).value_or(0) : 0;
  if (threads < 1) {
    fmt::print(stderr, "usage: benchmark_peak THREADS\n");
    return 2;
  }
  fmt::print("{:.1f}\n", shakedown::PeakFlops(static_cast<int>(threads)) / 1e9);
}
#endif
