#include "runtime/cpu/random_fill.h"

#include <numbers>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/random_fill.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

constexpr int kBlock = 256;

struct UnitPairs {
  std::array<float, kBlock> first;
  std::array<float, kBlock> second;
};

// Calls use(pairs, count, out) for each block of the stream.
template <typename Use>
HWY_INLINE void ForBlocks(RandomKey key, int64_t first, std::span<float> out, const Use& use) {
  UnitPairs pairs;
  for (int64_t done = 0; done < std::ssize(out); done += kBlock) {
    const auto count = static_cast<int>(std::min<int64_t>(kBlock, std::ssize(out) - done));
    const RandomWords start = SplitWords(first + done);
    const int padded = (count + 15) / 16 * 16;
#pragma omp simd
    for (int i = 0; i < padded; ++i) {
      const uint32_t low = start.first + i;
      const uint32_t high = start.second + (low < start.first ? 1 : 0);
      pairs.first[i] = UnitFloat(Threefry(key, {low, high}).first);
      pairs.second[i] = UnitFloat(Threefry(key, {low, high}).second);
    }
    use(pairs, count, out.data() + done);
  }
}

void Uniform(RandomKey key, int64_t first, float low, float high, std::span<float> out) {
  ForBlocks(key, first, out, [&](const UnitPairs& pairs, int count, float* block) SIMD_LAMBDA {
    ForVectors(count, [&](auto lanes) SIMD_LAMBDA {
      lanes.Store(hn::MulAdd(lanes.Load(pairs.first.data()), Splat(high - low), Splat(low)), block);
    });
  });
}

// Box and Muller's transform.
void Normal(RandomKey key, int64_t first, float mean, float deviation, std::span<float> out) {
  ForBlocks(key, first, out, [&](const UnitPairs& pairs, int count, float* block) SIMD_LAMBDA {
    ForVectors(count, [&](auto lanes) SIMD_LAMBDA {
      const Vec logarithm = hn::Log(Floats(), Splat(1) - lanes.Load(pairs.first.data()));
      const Vec angle = Splat(2 * std::numbers::pi_v<float>) * lanes.Load(pairs.second.data());
      const Vec normal = hn::Sqrt(Splat(-2) * logarithm) * hn::Cos(Floats(), angle);
      lanes.Store(hn::MulAdd(normal, Splat(deviation), Splat(mean)), block);
    });
  });
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(Uniform);
HWY_EXPORT(Normal);

void FillUniform(RandomKey key, int64_t first, float low, float high, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(Uniform)(key, first, low, high, out);
}

void FillNormal(RandomKey key, int64_t first, float mean, float deviation, std::span<float> out) {
  HWY_DYNAMIC_DISPATCH(Normal)(key, first, mean, deviation, out);
}

}  // namespace shakedown
#endif
