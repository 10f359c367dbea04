// Provides the reference kernels of log_softmax and of the forms of cross-entropy that have no
// vectorised kernel.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/softmax/cross_entropy.h"

namespace shakedown {

template <typename Tensor>
DEVICE_FUNCTION double LogSumExp(const Tensor& x, const AxisLines& lines, int64_t first) {
  double largest = x[first];
  for (int64_t i = 1; i < lines.length; ++i) largest = Larger(largest, x[first + i * lines.inner]);
  double total = 0;
  for (int64_t i = 0; i < lines.length; ++i) total += exp(x[first + i * lines.inner] - largest);
  return largest + log(total);
}

template <typename Target, typename Number>
struct LogSoftmax {
  explicit LogSoftmax(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        lines(AroundAxis::Of(op.Dims("X"), op.Int("axis"))),
        items(lines.count()) {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    const int64_t first = lines.At(line, 0);
    const double shift = LogSumExp(x, lines, first);
    for (int64_t i = 0, at = first; i < lines.length; ++i, at += lines.inner)
      out.Set(at, x[at] - shift);
  }

  TensorAs<Target, Number> x, out;
  AxisLines lines;
  int64_t items;
};

template <typename Target, typename Number>
struct LogSoftmaxGradient {
  explicit LogSoftmaxGradient(const Binding& op)
      : saved(op, "Out"),
        upstream(op, "Out@GRAD"),
        out(op, "X@GRAD"),
        lines(AroundAxis::Of(op.Dims("Out"), op.Int("axis"))),
        items(lines.count()) {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    const int64_t first = lines.At(line, 0);
    double total = 0;
    for (int64_t i = 0; i < lines.length; ++i) total += upstream[first + i * lines.inner];
    for (int64_t i = 0, at = first; i < lines.length; ++i, at += lines.inner) {
      out.Set(at, upstream[at] - exp(saved[at]) * total);
    }
  }

  TensorAs<Target, Number> saved, upstream, out;
  AxisLines lines;
  int64_t items;
};

// The labels of a cross-entropy op in any of its forms, a line of classes at a time.
template <typename Target>
struct LabelledLines {
  LabelledLines(const Binding& op, const EntropyForm& form)
      : soft(form.soft),
        normalizes(form.normalizes),
        lines(AroundAxis::Of(form.scores.shape, form.axis)),
        labels(op, "Label"),
        fault(op, "Label"),
        ignored(op.Int("ignore_index")),
        items(lines.count()) {}

  // The line's class; -1 if it is ignored or wrong, or the labels are soft.
  DEVICE_FUNCTION int64_t ClassOf(int64_t line) const {
    const int64_t label = soft ? ignored : labels.template Get<int64_t>(line);
    if (label == ignored) return -1;
    if (label >= 0 && label < lines.length) return label;
    fault.Report(line, label);
    return -1;
  }

  bool soft, normalizes;
  AxisLines lines;
  TensorAs<Target, double> labels;
  typename Target::IndexFault fault;
  int64_t ignored, items;
};

template <typename Target, typename Number>
struct AnyFormEntropy : LabelledLines<Target> {
  using LabelledLines<Target>::lines, LabelledLines<Target>::normalizes;

  explicit AnyFormEntropy(const Binding& op)
      : LabelledLines<Target>(op, EntropyForm::Of(op)),
        scores(op, op.def().inputs[0].name),
        loss(op, op.def().outputs[0].name),
        chances(op, "Softmax"),
        matched(op, "MatchX") {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    const int64_t first = lines.At(line, 0);
    const int64_t label = this->ClassOf(line);
    const double shift = normalizes ? LogSumExp(scores, lines, first) : 0;
    if (matched.exists()) matched.Set(line, label < 0 ? 0 : scores[first + label * lines.inner]);
    double total = 0;
    for (int64_t i = 0, at = first; i < lines.length; ++i, at += lines.inner) {
      const double score = scores[at];
      const double weight = this->soft ? this->labels[at] : static_cast<double>(i == label);
      // As in Paddle, the logarithm of zero is finite.
      if (weight != 0) total -= weight * Larger(normalizes ? score - shift : log(score), -1e20);
      if (chances.exists()) chances.Set(at, normalizes ? exp(score - shift) : score);
    }
    loss.Set(line, total);
  }

  TensorAs<Target, Number> scores, loss, chances, matched;
};

// As in Paddle, soft labels are taken to add up to one.
template <typename Target, typename Number>
struct AnyFormEntropyGradient : LabelledLines<Target> {
  using LabelledLines<Target>::lines;

  explicit AnyFormEntropyGradient(const Binding& op)
      : LabelledLines<Target>(op, EntropyForm::Of(op)),
        by_line(op.Has("MatchX")),
        chances(op, by_line ? "MatchX" : op.def().inputs[0].name),
        upstream(op, op.Has("Y@GRAD") ? "Y@GRAD" : "Loss@GRAD"),
        out(op, op.def().outputs[0].name) {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    const int64_t label = this->ClassOf(line);
    const double factor = this->soft || label >= 0 ? upstream[line] : 0;
    for (int64_t i = 0, at = lines.At(line, 0); i < lines.length; ++i, at += lines.inner) {
      const double weight = this->soft ? this->labels[at] : static_cast<double>(i == label);
      const double chance = chances[by_line ? line : at];
      out.Set(at, factor * (this->normalizes ? chance - weight
                            : weight == 0    ? 0
                                             : -weight / chance));
    }
  }

  // It has only the probability of each line's label.
  bool by_line;
  TensorAs<Target, Number> chances, upstream, out;
};

template <typename Target>
void AddSoftmaxReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("log_softmax", PlainReferenceKernel<Target, LogSoftmax>());
  kernels.Add("log_softmax_grad", PlainReferenceKernel<Target, LogSoftmaxGradient>());
  const OpFilter unusual = [](const OpView& op) { return !IsUsualCrossEntropy(op); };
  for (const std::string name : {"softmax_with_cross_entropy", "cross_entropy", "cross_entropy2"}) {
    kernels.Add(name, PlainReferenceKernel<Target, AnyFormEntropy>(unusual));
    kernels.Add(name + "_grad", PlainReferenceKernel<Target, AnyFormEntropyGradient>(unusual));
  }
}

}  // namespace shakedown
