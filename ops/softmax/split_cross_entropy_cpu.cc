#include <cmath>

#include "ops/common/class_range.h"
#include "ops/common/indices_cpu.h"
#include "ops/softmax/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/softmax/split_cross_entropy_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/softmax/softmax_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

float LogSumExp(const float* x, int64_t count) {
  if (count == 0) return -kInfinity;
  const ContiguousLine line{0, count};
  const Vec max = hn::Max(line.Max(x), Splat(std::numeric_limits<float>::lowest()));
  const Vec total = line.Sum([&](auto at) SIMD_LAMBDA { return ExpOfNegative(at.Load(x) - max); });
  return hn::GetLane(max) + std::log(hn::GetLane(total));
}

Launch BindLogSumExp(const Binding& op) {
  const int64_t width = op.Dims("Logits").back();
  return [=, range = ClassRange::Of(op, width), rows = op.Size("Out"), logits = op.Data("Logits"),
          out = op.Data("Out")] {
    ParallelFor(rows, GrainFor(2 * width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row)
        out[row] = LogSumExp(logits + row * width, range.count);
    });
  };
}

void ExpOfDifference(const float* x, float shift, float* out, int64_t count) {
  ForVectors(count,
             [=](auto at) SIMD_LAMBDA { at.Store(ExpOfNegative(at.Load(x) - Splat(shift)), out); });
}

Launch BindSplitCrossEntropy(const Binding& op) {
  const int64_t width = op.Dims("Logits").back();
  return [=, range = ClassRange::Of(op, width), labels = Indices(op, "Label"),
          ignored = op.Int("ignore_index"), parts = op.Dims("LogSumExps").back(),
          sums = op.Data("LogSumExps"), logits = op.Data("Logits"), softmax = op.Data("Softmax"),
          loss = op.Data("Loss")] {
    labels.CheckBelow(range.classes, ignored);
    ParallelFor(labels.size(), GrainFor(2 * width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        const float total = LogSumExp(sums + row * parts, parts);
        const int64_t label = labels[row] == ignored ? -1 : range.Local(labels[row]);
        loss[row] = label < 0 ? 0 : total - logits[row * width + label];
        ExpOfDifference(logits + row * width, total, softmax + row * width, range.count);
        std::fill(softmax + row * width + range.count, softmax + (row + 1) * width, 0.0F);
      }
    });
  };
}

}  // namespace

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("split_log_sum_exp", {BindLogSumExp, AllFloat32});
  kernels.Add("split_cross_entropy", {BindSplitCrossEntropy, AllFloat32});
}

}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddSplitCrossEntropyCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
