// Provides the reference kernels of label_smooth and of the two binary cross-entropies.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"
#include "ops/elementwise/arithmetic.h"

namespace shakedown {

template <typename Target, typename Number>
struct SmoothLabels {
  explicit SmoothLabels(const Binding& op)
      : x(op, "X"),
        prior(op, "PriorDist"),
        out(op, "Out"),
        share(op.Real("epsilon")),
        classes(op.Dims("X").back()),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const double usual = prior.exists() ? prior[i % classes] : 1 / static_cast<double>(classes);
    out.Set(i, (1 - share) * x[i] + share * usual);
  }

  TensorAs<Target, Number> x, prior, out;
  double share;
  int64_t classes, items;
};

// The two binary cross-entropies and their gradients. The bounds on probabilities are Paddle's.
template <typename Target, typename Number>
struct BinaryEntropy {
  explicit BinaryEntropy(const Binding& op)
      : scores(op, "X"),
        labels(op, "Label"),
        upstream(op, "Out@GRAD"),
        out(op, op.def().outputs[0].name),
        takes_logits(op.attributes().contains("ignore_index")),
        ignored(takes_logits ? static_cast<double>(op.Int("ignore_index")) : 0),
        items(op.Size("X")) {}

  DEVICE_FUNCTION double Loss(double x, double label) const {
    if (takes_logits) return Larger(x, 0.0) - x * label + log1p(exp(-fabs(x)));
    return (label - 1) * Larger(log(1 - x), -100.0) - label * Larger(log(x), -100.0);
  }
  DEVICE_FUNCTION double Derivative(double x, double label) const {
    return takes_logits ? 1 / (1 + exp(-x)) - label : (x - label) / Larger((1 - x) * x, 1e-12);
  }

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const double label = labels[i];
    if (takes_logits && trunc(label) == ignored) return out.Set(i, 0.0);
    out.Set(
        i, upstream.exists() ? upstream[i] * Derivative(scores[i], label) : Loss(scores[i], label));
  }

  TensorAs<Target, Number> scores, labels, upstream, out;
  bool takes_logits;
  double ignored;
  int64_t items;
};

template <typename Target>
void AddLossReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("label_smooth", PlainReferenceKernel<Target, SmoothLabels>());
  for (const std::string name : {"bce_loss", "sigmoid_cross_entropy_with_logits"}) {
    kernels.Add(name, PlainReferenceKernel<Target, BinaryEntropy>());
    kernels.Add(name + "_grad", PlainReferenceKernel<Target, BinaryEntropy>());
  }
}

}  // namespace shakedown
