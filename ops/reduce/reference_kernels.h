// Provides the reference kernel of the reductions and data types that have no vectorised kernel:
// reduce_prod, reduce_any and reduce_all, and sum, max and min on integers and fp64.

#pragma once

#include "ops/common/reference_kernel.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/reduce/reduce.h"
#include "runtime/region.h"

namespace shakedown {

template <typename Target, typename Number>
struct ReduceAnyType {
  explicit ReduceAnyType(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        kept(Part(op, false)),
        reduced(Part(op, true)),
        adds(op.def().name == "reduce_sum"),
        multiplies(op.def().name == "reduce_prod"),
        takes_max(op.def().name == "reduce_max" || op.def().name == "reduce_any"),
        items(op.Size("Out")) {}

  static StridedShape Part(const OpView& op, bool is_reduced) {
    Shape shape = op.Dims("X");
    const std::vector<bool> flags = ReducedDimensions(op, op.Rank("X"));
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      if (flags[dim] != is_reduced) shape[dim] = 1;
    }
    return {shape, {StridesOf(op.Dims("X"))}};
  }

  DEVICE_FUNCTION Number Combine(Number a, Number b) const {
    if (adds) return static_cast<Number>(Wrapping(a) + Wrapping(b));
    if (multiplies) return static_cast<Number>(Wrapping(a) * Wrapping(b));
    return takes_max ? Larger(a, b) : Smaller(a, b);
  }

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const int64_t first = kept.OffsetsOf(i)[0];
    Number total = x[first];
    for (int64_t j = 1; j < reduced.elements; ++j) {
      total = Combine(total, x[first + reduced.OffsetsOf(j)[0]]);
    }
    out.Set(i, total);
  }

  TensorAs<Target, Number> x, out;
  StridedShape kept, reduced;
  bool adds, multiplies, takes_max;
  int64_t items;
};

template <typename Target>
void AddReduceReferenceKernels(KernelRegistry& kernels) {
  for (const char* name : {"reduce_sum", "reduce_max", "reduce_min"}) {
    kernels.Add(name, NumberReferenceKernel<Target, ReduceAnyType>("X", [](const OpView& op) {
                  return !IsFloat(op.Type("X").dtype) || !NoFloat64(op);
                }));
  }
  for (const char* name : {"reduce_prod", "reduce_any", "reduce_all"}) {
    kernels.Add(name, NumberReferenceKernel<Target, ReduceAnyType>("X"));
  }
}

}  // namespace shakedown
