#include "runtime/cpu/narrow_ranges.h"

#include "graph/narrow_float.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "runtime/cpu/narrow_ranges.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// Plain loops, which the compiler vectorises for each instruction set.
HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

template <typename Format>
void WidenAs(const uint16_t* from, float* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = Format::Widen(from[i]);
}

template <typename Format>
void NarrowAs(const float* from, uint16_t* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = Format::Narrow(from[i]);
}

void WidenAll(DType dtype, const uint16_t* from, float* to, int64_t count) {
  (dtype == DType::kFloat16 ? WidenAs<Float16> : WidenAs<BFloat16>)(from, to, count);
}

void NarrowAll(DType dtype, const float* from, uint16_t* to, int64_t count) {
  (dtype == DType::kFloat16 ? NarrowAs<Float16> : NarrowAs<BFloat16>)(from, to, count);
}

void PairAll(const uint16_t* first, const uint16_t* second, uint32_t* to, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) to[i] = first[i] | uint32_t{second[i]} << 16;
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(WidenAll);
HWY_EXPORT(NarrowAll);
HWY_EXPORT(PairAll);

void WidenRange(DType dtype, const uint16_t* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(WidenAll)(dtype, from, to, count);
}

void NarrowRange(DType dtype, const float* from, uint16_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(NarrowAll)(dtype, from, to, count);
}

void PairRanges(const uint16_t* first, const uint16_t* second, uint32_t* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(PairAll)(first, second, to, count);
}

}  // namespace shakedown
#endif
