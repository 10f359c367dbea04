// Provides the reference kernel of attention_shares.

#pragma once

#include <cmath>

#include "ops/attention/attention.h"
#include "ops/common/reference_kernel.h"

namespace shakedown {

template <typename Target, typename Number>
struct AttentionShares {
  explicit AttentionShares(const Binding& op)
      : x(op, "X"),
        y(op, "Y"),
        log_sum_exp(op, "LogSumExp"),
        share_x(op, "ShareX"),
        share_y(op, "ShareY"),
        heads(op.Dims("X")[1]),
        queries(op.Dims("X")[2]),
        last(op.Bool("last")),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t row) const {
    const Number highest = x[row] > y[row] ? x[row] : y[row];
    const Number of_x = exp(x[row] - highest);
    const Number of_y = exp(y[row] - highest);
    const bool sees_nothing = last && highest <= kLogSumExpOfNoKeys;
    log_sum_exp.Set(row, sees_nothing ? 0 : highest + log(of_x + of_y));
    const int64_t head = row / queries;
    const int64_t at = (head / heads * queries + row % queries) * heads + head % heads;
    share_x.Set(at, of_x / (of_x + of_y));
    share_y.Set(at, of_y / (of_x + of_y));
  }

  TensorAs<Target, Number> x, y, log_sum_exp, share_x, share_y;
  int64_t heads, queries;
  bool last;
  int64_t items;
};

template <typename Target>
void AddAttentionReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("attention_shares", PlainReferenceKernel<Target, AttentionShares>());
}

}  // namespace shakedown
