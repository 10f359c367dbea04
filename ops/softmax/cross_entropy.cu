#include "ops/common/class_range.h"
#include "ops/common/cuda/indices.cuh"
#include "ops/softmax/family.h"
#include "ops/softmax/softmax.cuh"

namespace shakedown::cuda {
namespace {

struct LabelledRows {
  // Large blocks keep few rows in flight, so that a vocabulary's row stays in the cache.
  static constexpr int kThreads = 1024;

  explicit LabelledRows(const Binding& op)
      : rows(AroundAxis::Of(op.Dims("Softmax"), -1), kThreads),
        range(ClassRange::Of(op, rows.shape.length)),
        labels(op, "Label", range.classes, op.Int("ignore_index"), true) {}

  Lines rows;
  ClassRange range;
  Indices labels;
};

template <typename T>
struct CrossEntropy : LabelledRows {
  const T* logits;
  T* softmax;
  T* loss;

  __device__ void operator()() const {
    rows.ForEach([&](int64_t index, const Line& row) {
      const bool leads = row.group.rank() == 0;
      const int64_t label = leads ? labels[index] : Indices::kSkipped;
      // Read first: the softmax may replace the logits.
      const float target = label < 0 ? 0 : static_cast<float>(logits[row.begin + label]);
      const SoftmaxReducer::State sums = SoftmaxOfLine(row, logits, softmax);
      if (leads) loss[index] = static_cast<T>(label < 0 ? 0 : sums.max - target + logf(sums.total));
    });
  }
};

template <typename T>
struct CrossEntropyGradient : LabelledRows {
  const T* softmax;
  const T* upstream;
  T* out;

  __device__ void operator()() const {
    rows.ForEach([&](int64_t index, const Line& row) {
      const int64_t label = labels[index];
      const float factor = label < 0 ? 0 : static_cast<float>(upstream[index]);
      row.Each<kPack<T>>([&](auto at) {
        const auto weights = at.Load(softmax);
        const int64_t hit = row.begin + range.Local(label) - at.index;
        at.Store(out, [&](int i) { return (weights[i] - (i == hit ? 1.0F : 0.0F)) * factor; });
      });
    });
  }
};

// One pass finds a row's sums, and a second, from the cache, replaces it by its gradient.
template <typename T>
struct EntropyWithGradient {
  static constexpr int kThreads = LabelledRows::kThreads;

  Lines rows;
  Indices labels;
  int64_t first_row;
  int64_t classes;
  const T* logits;  // [rows, padded classes]
  const float* upstream;
  float* loss;
  T* out;

  __device__ void operator()() const {
    rows.ForEach([&](int64_t index, const Line& row) {
      const int64_t label = labels[first_row + index];
      const bool leads = row.group.rank() == 0;
      const float target = leads && label >= 0 ? static_cast<float>(logits[row.begin + label]) : 0;
      const SoftmaxReducer::State sums = SoftmaxSumsOf(Line{row.group, row.begin, classes}, logits);
      if (leads) loss[index] = label < 0 ? 0 : sums.max - target + logf(sums.total);
      const float factor = label < 0 ? 0 : upstream[first_row + index];
      const float scale = factor / sums.total;
      row.Each<kPack<T>>([&](auto at) {
        const auto scores = at.Load(logits);
        at.Store(out, [&](int i) {
          const int64_t column = at.index + i - row.begin;
          return column < classes
                     ? __expf(scores[i] - sums.max) * scale - (column == label ? factor : 0)
                     : 0;
        });
      });
    });
  }
};

Launch BindEntropyWithGradient(const Binding& op) {
  return VisitFloat(op.Type("Logits").dtype, [&]<typename T>(T) {
    const EntropyWithGradient<T> body{
        Lines(AroundAxis::Of(op.Dims("Logits"), -1), LabelledRows::kThreads),
        {op, "Label", op.Int("classes"), op.Int("ignore_index"), true},
        op.Int("first_row"),
        op.Int("classes"),
        op.Data<T>("Logits"),
        op.Data("Loss@GRAD"),
        op.Data("Loss"),
        op.Data<T>("Logits@GRAD")};
    return BindThreads(Gpu::Of(op), body, body.rows.threads());
  });
}

Launch BindCrossEntropy(const Binding& op) {
  return VisitFloat(op.Type("Softmax").dtype, [&]<typename T>(T) {
    const CrossEntropy<T> body{LabelledRows(op), op.Data<T>("Logits"), op.Data<T>("Softmax"),
                               op.Data<T>("Loss")};
    return BindThreads(Gpu::Of(op), body, body.rows.threads());
  });
}

Launch BindCrossEntropyGrad(const Binding& op) {
  return VisitFloat(op.Type("Softmax").dtype, [&]<typename T>(T) {
    const CrossEntropyGradient<T> body{LabelledRows(op), op.Data<T>("Softmax"),
                                       op.Data<T>("Loss@GRAD"), op.Data<T>("Logits@GRAD")};
    return BindThreads(Gpu::Of(op), body, body.rows.threads());
  });
}

}  // namespace

void AddCrossEntropy(KernelRegistry& kernels) {
  kernels.Add("cross_entropy_with_gradient", {BindEntropyWithGradient, NoFloat64});
  kernels.Add("softmax_with_cross_entropy", {BindCrossEntropy, NoFloat64});
  kernels.Add("softmax_with_cross_entropy_grad", {BindCrossEntropyGrad, NoFloat64});
}

}  // namespace shakedown::cuda
