#include <cmath>

#include "ops/common/class_range.h"
#include "ops/common/indices_cpu.h"
#include "ops/softmax/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/softmax/cross_entropy_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/softmax/softmax_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Checks the labels, then calls row(line, label) on all threads. An ignored label is passed as -1.
template <typename Row>
Launch BindRows(const Binding& op, const Row& row) {
  return [row, labels = Indices(op, "Label"), classes = op.Dims("Softmax").back(),
          limit = ClassRange::Classes(op, op.Dims("Softmax").back()),
          ignored = op.Int("ignore_index")] {
    labels.CheckBelow(limit, ignored);
    ParallelFor(labels.size(), GrainFor(4 * classes), [&](int64_t begin, int64_t end) HWY_ATTR {
      for (int64_t i = begin; i < end; ++i) {
        row(ContiguousLine{i, classes}, labels[i] == ignored ? -1 : labels[i]);
      }
    });
  };
}

Launch BindCrossEntropy(const Binding& op) {
  return BindRows(op, [logits = op.Data("Logits"), softmax = op.Data("Softmax"),
                       loss = op.Data("Loss")](ContiguousLine row, int64_t label) HWY_ATTR {
    // Read first: the softmax may replace the logits.
    const float target = logits[row.index * row.length + std::max<int64_t>(label, 0)];
    const SoftmaxSums sums = SoftmaxOfLine(row, logits, softmax);
    loss[row.index] =
        label < 0 ? 0 : (hn::GetLane(sums.max) - target) + std::log(hn::GetLane(sums.total));
  });
}

Launch BindCrossEntropyGrad(const Binding& op) {
  return BindRows(op, [range = ClassRange::Of(op, op.Dims("Softmax").back()),
                       softmax = op.Data("Softmax"), upstream = op.Data("Loss@GRAD"),
                       out = op.Data("Logits@GRAD")](ContiguousLine row, int64_t label) HWY_ATTR {
    const float factor = label < 0 ? 0 : upstream[row.index];
    row.Each([=](auto at) SIMD_LAMBDA { at.Store(at.Load(softmax) * Splat(factor), out); });
    if (range.Local(label) >= 0) out[row.index * row.length + range.Local(label)] -= factor;
  });
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("softmax_with_cross_entropy", {BindCrossEntropy, AllFloat32});
  kernels.Add("softmax_with_cross_entropy_grad", {BindCrossEntropyGrad, AllFloat32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddCrossEntropyCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
