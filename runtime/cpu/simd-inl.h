// Vector helpers for CPU kernels. Highway includes this file once for each instruction set.
#if defined(SHAKEDOWN_RUNTIME_CPU_SIMD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHAKEDOWN_RUNTIME_CPU_SIMD_INL_H_
#undef SHAKEDOWN_RUNTIME_CPU_SIMD_INL_H_
#else
#define SHAKEDOWN_RUNTIME_CPU_SIMD_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>

#include "runtime/fusible.h"
#include "runtime/parallel.h"

// A vector must not pass through a function compiled without its instruction set, such as one of
// the standard library's: unless that is inlined, the two disagree on the calling convention.

// For lambdas that use vectors: Clang does not give them the enclosing function's instruction set.
#undef SIMD_LAMBDA
#define SIMD_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::ScalableTag<float>;
using Vec = hn::Vec<Floats>;
constexpr int64_t kLanes = hn::MaxLanes(Floats());
constexpr float kInfinity = std::numeric_limits<float>::infinity();

HWY_INLINE Vec Splat(float number) { return hn::Set(Floats(), number); }
HWY_INLINE float SumOf(Vec v) { return hn::GetLane(hn::SumOfLanes(Floats(), v)); }
HWY_INLINE float MaxOf(Vec v) { return hn::GetLane(hn::MaxOfLanes(Floats(), v)); }

// A whole vector at offset `at` of an array.
struct WholeLanes {
  int64_t at;

  HWY_INLINE Vec Load(const float* array, float /*fill*/ = 0) const {
    return hn::LoadU(Floats(), array + at);
  }
  HWY_INLINE void Store(Vec v, float* array) const { hn::StoreU(v, Floats(), array + at); }
  // Zeroes the lanes past the array's end.
  static HWY_INLINE Vec Keep(Vec v) { return v; }
};

// The last `count` elements of an array. It touches nothing beyond them.
struct TailLanes {
  int64_t at;
  int64_t count;

#if !HWY_MEM_OPS_MIGHT_FAULT && HWY_TARGET != HWY_SCALAR
  HWY_INLINE Vec Load(const float* array, float fill = 0) const {
    const auto mask = hn::FirstN(Floats(), count);
    return hn::IfThenElse(mask, hn::MaskedLoad(mask, Floats(), array + at), Splat(fill));
  }
  HWY_INLINE void Store(Vec v, float* array) const {
    hn::BlendedStore(v, hn::FirstN(Floats(), count), Floats(), array + at);
  }
#else
  HWY_INLINE Vec Load(const float* array, float fill = 0) const {
    std::array<float, kLanes> lanes;
    for (int64_t i = 0; i < kLanes; ++i) lanes[i] = i < count ? array[at + i] : fill;
    return hn::LoadU(Floats(), lanes.data());
  }
  HWY_INLINE void Store(Vec v, float* array) const {
    std::array<float, kLanes> lanes;
    hn::StoreU(v, Floats(), lanes.data());
    for (int64_t i = 0; i < kLanes; ++i) {
      if (i < count) array[at + i] = lanes[i];
    }
  }
#endif
  HWY_INLINE Vec Keep(Vec v) const { return hn::IfThenElseZero(hn::FirstN(Floats(), count), v); }
};

// Calls body(lanes) for each vector of an array of `count` floats.
template <typename Body>
HWY_INLINE void ForVectors(int64_t count, const Body& body) {
  int64_t at = 0;
  for (; at + kLanes <= count; at += kLanes) body(WholeLanes{at});
  if (at < count) body(TailLanes{at, count - at});
}

template <typename Body>
HWY_INLINE void ForVectorsBetween(int64_t at, int64_t end, const Body& body) {
  // A copy, which the body's own stores cannot alias, so its captures stay in registers.
  const Body local = body;
  for (; at + kLanes <= end; at += kLanes) local(WholeLanes{at});
  if (at < end) local(TailLanes{at, end - at});
}

// ForVectors on all threads. `cost` is the body's work in units of an addition.
template <typename Body>
void ParallelVectors(int64_t count, int64_t cost, const Body& body) {
  ParallelElements(count, cost, [&](int64_t begin, int64_t end) HWY_ATTR {
    ForVectorsBetween(begin, end, body);
  });
}

// The same as a launch that can be fused.
template <typename Body>
Pointwise PointwiseVectors(int64_t count, int64_t cost, const Body& body) {
  return {count, cost,
          [body](int64_t begin, int64_t end) HWY_ATTR { ForVectorsBetween(begin, end, body); }};
}

// The sum of term(lanes) over an array. Blocks are added in double, so long sums stay accurate.
template <typename Term>
HWY_INLINE double SumVectors(int64_t count, const Term& term) {
  constexpr int64_t kBlock = 128 * kLanes;
  double total = 0;
  int64_t at = 0;
  while (at < count) {
    const int64_t end = std::min(count, at + kBlock);
    Vec even = Splat(0);
    Vec odd = Splat(0);
    for (; at + 2 * kLanes <= end; at += 2 * kLanes) {
      even = even + term(WholeLanes{at});
      odd = odd + term(WholeLanes{at + kLanes});
    }
    for (; at + kLanes <= end; at += kLanes) even = even + term(WholeLanes{at});
    if (at < end) {
      const TailLanes tail{at, end - at};
      odd = odd + tail.Keep(term(tail));
      at = end;
    }
    total += SumOf(even + odd);
  }
  return total;
}

// The hardware's minimum and maximum drop a NaN in one operand, which would hide a diverged run.
HWY_INLINE Vec MaxOrNaN(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Gt(a, b), hn::IsNaN(a)), a, b);
}
HWY_INLINE Vec MinOrNaN(Vec a, Vec b) {
  return hn::IfThenElse(hn::Or(hn::Lt(a, b), hn::IsNaN(a)), a, b);
}

}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
