// Lets a kernel that reduces along an axis be written once for every layout. A "line" is the set
// of elements that reduce together. Highway includes this file once for each instruction set.
#if defined(SHAKEDOWN_OPS_LINES_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHAKEDOWN_OPS_LINES_CPU_INL_H_
#undef SHAKEDOWN_OPS_LINES_CPU_INL_H_
#else
#define SHAKEDOWN_OPS_LINES_CPU_INL_H_
#endif

#include "ops/common/axis.h"
#include "runtime/cpu/simd-inl.h"
#include "runtime/parallel.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {

// One line, made of `runs` contiguous runs. Its result fills all lanes.
struct ContiguousLine {
  int64_t index;
  int64_t length;
  int64_t runs = 1;
  int64_t run_stride = 0;

  template <typename Body>
  HWY_INLINE void Each(const Body& body) const {
    for (int64_t run = 0; run < runs; ++run) {
      ForVectors(length, [&](auto lanes) SIMD_LAMBDA { body(In(run, lanes)); });
    }
  }

  template <typename Term>
  HWY_INLINE Vec Sum(const Term& term) const {
    double total = 0;
    for (int64_t run = 0; run < runs; ++run) {
      total += SumVectors(length, [&](auto lanes) SIMD_LAMBDA { return term(In(run, lanes)); });
    }
    return Splat(static_cast<float>(total));
  }

  HWY_INLINE void HandOn(const RangeWork& then) const {
    for (int64_t run = 0; run < runs; ++run) {
      const int64_t begin = In(run, WholeLanes{0}).at;
      then(begin, begin + length);
    }
  }

  // May drop a NaN.
  HWY_INLINE Vec Max(const float* tensor) const {
    Vec max = Splat(-kInfinity);
    Each([&](auto lanes) SIMD_LAMBDA { max = hn::Max(max, lanes.Load(tensor, -kInfinity)); });
    return Splat(MaxOf(max));
  }

  // These two are for tensors that hold one number for each line.
  HWY_INLINE Vec Load(const float* per_line) const { return Splat(per_line[index]); }
  HWY_INLINE void Store(Vec v, float* per_line) const { per_line[index] = hn::GetLane(v); }

 private:
  template <typename Lanes>
  HWY_INLINE Lanes In(int64_t run, Lanes lanes) const {
    lanes.at += index * length + run * run_stride;
    return lanes;
  }
};

// Neighbouring lines whose elements are `stride` apart, one in each lane.
template <typename Lanes>
struct StridedLines {
  Lanes first;
  Lanes result;
  int64_t length;
  int64_t stride;

  template <typename Body>
  HWY_INLINE void Each(const Body& body) const {
    Lanes lanes = first;
    for (int64_t i = 0; i < length; ++i, lanes.at += stride) body(lanes);
  }

  // Kahan's compensated sum, since each lane adds a whole line.
  template <typename Term>
  HWY_INLINE Vec Sum(const Term& term) const {
    Vec total = Splat(0);
    Vec lost = Splat(0);
    Each([&](auto lanes) SIMD_LAMBDA {
      const Vec addend = term(lanes) - lost;
      const Vec next = total + addend;
      lost = (next - total) - addend;
      total = next;
    });
    return total;
  }

  HWY_INLINE Vec Max(const float* tensor) const {
    Vec max = Splat(-kInfinity);
    Each([&](auto lanes) SIMD_LAMBDA { max = hn::Max(max, lanes.Load(tensor)); });
    return max;
  }

  HWY_INLINE Vec Load(const float* per_line) const { return result.Load(per_line); }
  HWY_INLINE void Store(Vec v, float* per_line) const { result.Store(v, per_line); }
};

// Calls body(line) for the lines along `length`, on all threads.
template <typename Body>
void ForLines(const AroundAxis& shape, const Body& body) {
  if (shape.inner == 1) {
    return ParallelFor(shape.outer, GrainFor(shape.length),
                       [&](int64_t begin, int64_t end) HWY_ATTR {
                         for (int64_t i = begin; i < end; ++i)
                           body(ContiguousLine{i, shape.length});
                       });
  }
  const int64_t groups = CeilDiv(shape.inner, kLanes);
  const int64_t grain = GrainFor(shape.length * kLanes);
  ParallelFor(shape.outer * groups, grain, [&](int64_t begin, int64_t end) HWY_ATTR {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t column = i % groups * kLanes;
      const int64_t first = i / groups * shape.length * shape.inner + column;
      const int64_t result = i / groups * shape.inner + column;
      const int64_t left = shape.inner - column;
      if (left >= kLanes) {
        body(StridedLines<WholeLanes>{{first}, {result}, shape.length, shape.inner});
      } else {
        body(StridedLines<TailLanes>{{first, left}, {result, left}, shape.length, shape.inner});
      }
    }
  });
}

}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
