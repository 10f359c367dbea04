#include "runtime/cpu/half_conversions.h"

#include "graph/half_float.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/half_conversions.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Plain loops, which the compiler vectorises for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

template <typename Format>
void UpcastAs(const uint16_t* from, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = Format::ToFloat(from[i]);
}

template <typename Format>
void DowncastAs(const float* from, uint16_t* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = Format::FromFloat(from[i]);
}

void UpcastAll(DType dtype, const uint16_t* from, float* to, int64_t count) {
  (dtype == DType::kFloat16 ? UpcastAs<Float16> : UpcastAs<BFloat16>)(from, to, count);
}

void DowncastAll(DType dtype, const float* from, uint16_t* to, int64_t count) {
  (dtype == DType::kFloat16 ? DowncastAs<Float16> : DowncastAs<BFloat16>)(from, to, count);
}

void PairAll(const uint16_t* first, const uint16_t* second, uint32_t* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = first[i] | uint32_t{second[i]} << 16;
}

void RoundAllToPairs(const float* first, const float* second, uint32_t* to, int64_t count) {
  const uint32_t kept = second == nullptr ? 0xffff : 0xffffffff;
  const float* const upper = second == nullptr ? first : second;
#pragma omp simd
  for (int64_t i = 0; i < count; ++i)
    to[i] = (BFloat16::FromFloat(first[i]) | uint32_t{BFloat16::FromFloat(upper[i])} << 16) & kept;
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(UpcastAll);
HWY_EXPORT(DowncastAll);
HWY_EXPORT(PairAll);
HWY_EXPORT(RoundAllToPairs);

void UpcastRange(DType dtype, const uint16_t* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(UpcastAll)(dtype, from, to, count);
}

void DowncastRange(DType dtype, const float* from, uint16_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(DowncastAll)(dtype, from, to, count);
}

void RoundToPairs(const float* first, const float* second, uint32_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(RoundAllToPairs)(first, second, to, count);
}

void PairRanges(const uint16_t* first, const uint16_t* second, uint32_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(PairAll)(first, second, to, count);
}

}  // namespace shakedown
#endif
