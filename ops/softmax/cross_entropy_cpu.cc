#include <cmath>

#include "graph/half_float.h"
#include "ops/common/class_range.h"
#include "ops/common/indices_cpu.h"
#include "ops/softmax/family.h"
#include "runtime/cpu/half_conversions.h"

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

// Returns the loss of a row, and gives its gradient `out`, which may be `logits`.
float DifferentiateRow(const float* logits, int64_t classes, int64_t label, float factor,
                       float* out) {
  const ContiguousLine row{0, classes};
  const float target = logits[std::max<int64_t>(label, 0)];
  const Vec max = row.Max(logits);
  const Vec total = row.Sum([&](auto at) SIMD_LAMBDA {
    const Vec weight = ExpOfNegative(at.Load(logits) - max);
    at.Store(weight, out);
    return weight;
  });
  const Vec scale = Splat(label < 0 ? 0 : factor) / total;
  row.Each([&](auto at) SIMD_LAMBDA { at.Store(at.Load(out) * scale, out); });
  if (label < 0) return 0;
  out[label] -= factor;
  return (hn::GetLane(max) - target) + std::log(hn::GetLane(total));
}

// A row in half precision is upcast in the thread's own scratch.
int64_t RowScratchBytes(const OpView& op) {
  const bool is_half = IsHalfPrecision(op.Type("Logits").dtype);
  return is_half ? ThreadCount() * op.Dims("Logits")[1] * int64_t{sizeof(float)} : 0;
}

Launch BindEntropyWithGradient(const Binding& op) {
  return [labels = Indices(op, "Label"), type = op.Type("Logits"), classes = op.Int("classes"),
          first = op.Int("first_row"), ignored = op.Int("ignore_index"),
          logits = op.Data<std::byte>("Logits"), upstream = op.Data("Loss@GRAD"),
          loss = op.Data("Loss"), out = op.Data<std::byte>("Logits@GRAD"),
          scratch = op.Workspace()] {
    labels.CheckBelow(classes, ignored);
    const int64_t width = type.shape[1];
    const bool is_half = IsHalfPrecision(type.dtype);
    ParallelFor(type.shape[0], GrainFor(4 * width), [&](int64_t begin, int64_t end) {
      for (int64_t row = begin; row < end; ++row) {
        float* const result =
            is_half ? scratch + ThreadIndex() * width : reinterpret_cast<float*>(out) + row * width;
        if (is_half)
          UpcastRange(type.dtype, reinterpret_cast<const uint16_t*>(logits) + row * width, result,
                      width);
        const int64_t label = labels[first + row];
        loss[row] = DifferentiateRow(
            is_half ? result : reinterpret_cast<const float*>(logits) + row * width, classes,
            label == ignored ? -1 : label, upstream[first + row], result);
        std::fill(result + classes, result + width, 0.0F);
        if (is_half)
          DowncastRange(type.dtype, result, reinterpret_cast<uint16_t*>(out) + row * width, width);
      }
    });
  };
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("cross_entropy_with_gradient", {BindEntropyWithGradient, NoFloat64, RowScratchBytes});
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
