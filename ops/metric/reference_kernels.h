// Provides the reference kernels of top_k, top_k_v2 and argsort, and of their gradients.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"
#include "ops/metric/top_k.h"

namespace shakedown {

// Heapsort in the line's part of Indices, which holds the first `count` so far with the last of
// them on top. A NaN is larger than every number, and equals keep their order.
template <typename Target, typename Number>
struct SortLines {
  explicit SortLines(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        indices(op.Data<int64_t>("Indices")),
        rule(TopRule::Of(op)),
        lines(AroundAxis::Of(op.Dims("X"), rule.axis)),
        items(lines.count()) {}

  DEVICE_FUNCTION static bool Less(Number a, Number b) {
    return !std::isnan(static_cast<double>(a)) && !(a >= b);
  }

  DEVICE_FUNCTION bool Precedes(int64_t first, int64_t i, int64_t j) const {
    const Number a = x[first + i * lines.inner];
    const Number b = x[first + j * lines.inner];
    return Less(a, b) ? !rule.descending : Less(b, a) ? rule.descending : i < j;
  }

  // Puts `index` in the heap of `size` entries, at the empty `place` or below it.
  DEVICE_FUNCTION void Sink(int64_t first, int64_t* heap, int64_t size, int64_t place,
                            int64_t index) const {
    const int64_t step = lines.inner;
    for (int64_t child = 2 * place + 1; child < size; child = 2 * place + 1) {
      if (child + 1 < size && Precedes(first, heap[child * step], heap[(child + 1) * step]))
        ++child;
      if (Precedes(first, heap[child * step], index)) break;
      heap[place * step] = heap[child * step];
      place = child;
    }
    heap[place * step] = index;
  }

  DEVICE_FUNCTION void operator()(int64_t line) const {
    const int64_t count = rule.count;
    const int64_t first = lines.At(line, 0);
    int64_t* const heap = indices + lines.At(line, 0, count);
    for (int64_t i = count - 1; i >= 0; --i) Sink(first, heap, count, i, i);
    for (int64_t i = count; i < lines.length; ++i) {
      if (Precedes(first, i, heap[0])) Sink(first, heap, count, 0, i);
    }
    for (int64_t size = count - 1; size >= 0; --size) {
      const int64_t last = heap[0];
      Sink(first, heap, size, 0, heap[size * lines.inner]);
      heap[size * lines.inner] = last;
      out.Set(lines.At(line, size, count), x[first + last * lines.inner]);
    }
  }

  TensorAs<Target, Number> x, out;
  int64_t* indices;
  TopRule rule;
  AxisLines lines;
  int64_t items;
};

template <typename Target, typename Number>
struct UnsortLines {
  explicit UnsortLines(const Binding& op)
      : upstream(op, "Out@GRAD"),
        out(op, "X@GRAD"),
        indices(op.Data<int64_t>("Indices")),
        fault(op, "Indices"),
        rule(TopRule::Of(op)),
        lines(AroundAxis::Of(op.Dims("X"), rule.axis)),
        items(lines.count()) {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    for (int64_t i = 0; i < lines.length; ++i) out.Set(lines.At(line, i), Number{0});
    for (int64_t i = 0; i < rule.count; ++i) {
      const int64_t at = lines.At(line, i, rule.count);
      if (indices[at] < 0 || indices[at] >= lines.length) return fault.Report(at, indices[at]);
      out.Set(lines.At(line, indices[at]), upstream[at]);
    }
  }

  TensorAs<Target, Number> upstream, out;
  const int64_t* indices;
  typename Target::IndexFault fault;
  TopRule rule;
  AxisLines lines;
  int64_t items;
};

template <typename Target>
void AddMetricReferenceKernels(KernelRegistry& kernels) {
  for (const std::string name : {"top_k", "top_k_v2", "argsort"}) {
    kernels.Add(name, NumberReferenceKernel<Target, SortLines>("X", [](const OpView& op) {
                  return op.def().name != "top_k" || !IsFloat(op.Type("X").dtype) || !NoFloat64(op);
                }));
    kernels.Add(name + "_grad", PlainReferenceKernel<Target, UnsortLines>());
  }
}

}  // namespace shakedown
