
#include "ops/common/class_range.h"
#include "ops/common/cuda/indices.cuh"
#include "ops/softmax/family.h"
#include "ops/softmax/softmax.cuh"

namespace shakedown::cuda {
namespace {

struct ShardedRows {
  explicit ShardedRows(const Binding& op)
      : rows(AroundAxis::Of(op.Dims("Logits"), -1)), range(ClassRange::Of(op, rows.shape.length)) {}

  Lines rows;
  ClassRange range;
};

template <typename T>
struct ShardedLogSumExp : ShardedRows {
  const T* logits;
  float* out;

  __device__ void operator()() const {
    rows.ForEach([&](int64_t index, Line row) {
      row.length = range.count;
      const SoftmaxReducer::State sums = SoftmaxSumsOf(row, logits);
      if (row.group.rank() == 0) out[index] = sums.max + logf(sums.total);
    });
  }
};

template <typename T>
struct ShardedCrossEntropy : ShardedRows {
  Indices labels;
  int64_t parts;
  const float* sums;
  const T* logits;
  T* softmax;
  T* loss;

  __device__ void operator()() const {
    rows.ForEach([&](int64_t index, const Line& row) {
      const SoftmaxReducer::State all = SoftmaxSumsOf(Line{{1}, index * parts, parts}, sums);
      const float total = all.max + logf(all.total);
      const int64_t id = labels[index];
      const int64_t label = id < 0 ? -1 : range.Local(id);
      if (label < 0 && row.group.rank() == 0) loss[index] = static_cast<T>(0.0F);
      // The thread that has the label's score writes the loss, as the softmax may replace the
      // scores.
      row.Each<kPack<T>>([&](auto at) {
        const auto scores = at.Load(logits);
        at.Store(softmax, [&](int i) {
          const int64_t column = at.index + i - row.begin;
          if (column == label) loss[index] = static_cast<T>(total - scores[i]);
          return column < range.count ? __expf(scores[i] - total) : 0;
        });
      });
    });
  }
};

Launch BindLogSumExp(const Binding& op) {
  return VisitFloat(op.Type("Logits").dtype, [&]<typename T>(T) {
    const ShardedLogSumExp<T> body{ShardedRows(op), op.Data<T>("Logits"), op.Data("Out")};
    return BindThreads(Gpu::Of(op), body, body.rows.threads());
  });
}

Launch BindSplitCrossEntropy(const Binding& op) {
  const ShardedRows rows(op);
  return VisitFloat(op.Type("Logits").dtype, [&]<typename T>(T) {
    const ShardedCrossEntropy<T> body{
        rows,
        {op, "Label", rows.range.classes, op.Int("ignore_index"), true},
        op.Dims("LogSumExps").back(),
        op.Data("LogSumExps"),
        op.Data<T>("Logits"),
        op.Data<T>("Softmax"),
        op.Data<T>("Loss")};
    return BindThreads(Gpu::Of(op), body, body.rows.threads());
  });
}

}  // namespace

void AddSplitCrossEntropy(KernelRegistry& kernels) {
  kernels.Add("split_log_sum_exp", {BindLogSumExp, NoFloat64});
  kernels.Add("split_cross_entropy", {BindSplitCrossEntropy, NoFloat64});
}

}  // namespace shakedown::cuda
