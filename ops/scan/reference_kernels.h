// Provides the reference kernels of cumsum, arg_max and arg_min.

#pragma once

#include <cmath>

#include "ops/common/reference_kernel.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/scan/scan.h"

namespace shakedown {

template <typename Target, typename Number>
struct RunningSum {
  explicit RunningSum(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        lines(ScannedAxis(op)),
        exclusive(op.Bool("exclusive")),
        reverse(op.Bool("reverse")),
        items(lines.count()) {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    Number total = 0;
    for (int64_t i = 0; i < lines.length; ++i) {
      const int64_t at = lines.At(line, reverse ? lines.length - 1 - i : i);
      const auto next = static_cast<Number>(Wrapping(total) + Wrapping(x[at]));
      out.Set(at, exclusive ? total : next);
      total = next;
    }
  }

  TensorAs<Target, Number> x, out;
  AxisLines lines;
  bool exclusive, reverse;
  int64_t items;
};

// The first of equals wins, and a NaN beats every number.
template <typename Target, typename Number>
struct ArgExtreme {
  explicit ArgExtreme(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        lines(ScannedAxis(op)),
        takes_max(op.def().name == "arg_max"),
        items(lines.count()) {}

  DEVICE_FUNCTION void operator()(int64_t line) const {
    const int64_t first = lines.At(line, 0);
    int64_t place = 0;
    Number best = x[first];
    for (int64_t i = 1; i < lines.length && !std::isnan(static_cast<double>(best)); ++i) {
      const Number number = x[first + i * lines.inner];
      if (takes_max ? number <= best : number >= best) continue;
      best = number;
      place = i;
    }
    out.Set(line, place);
  }

  TensorAs<Target, Number> x, out;
  AxisLines lines;
  bool takes_max;
  int64_t items;
};

template <typename Target>
void AddScanReferenceKernels(KernelRegistry& kernels) {
  kernels.Add("cumsum", NumberReferenceKernel<Target, RunningSum>("X"));
  for (const char* name : {"arg_max", "arg_min"})
    kernels.Add(name, NumberReferenceKernel<Target, ArgExtreme>("X"));
}

}  // namespace shakedown
