// Provides what reference kernels are written with. A reference kernel is written once for every
// device and data type, which suits ops that are rare or small. Its items may run concurrently and
// must not throw, so it reports a bad index through `Target::IndexFault`.

#pragma once

#include <cmath>
#include <numbers>
#include <string>
#include <string_view>

#include "ops/common/axis.h"
#include "runtime/kernel.h"

// A reference kernel's `Body` is a struct template with a constructor from a Binding, a count of
// `items`, and an `operator()(item)`. Its parameter `Target` is OnCpu
// (ops/reference_kernels_cpu.cc) or OnGpu (ops/cuda/reference_kernels.cu), and `Number` is double
// or int64_t.

#ifdef __CUDACC__
#define DEVICE_FUNCTION __device__
#else
#define DEVICE_FUNCTION
#endif

namespace shakedown {

// A tensor of any type, read and written as `Number`.
template <typename Target, typename Number>
struct TensorAs : Target::Tensor {
  TensorAs(const Binding& op, std::string_view slot, int index = 0)
      : Target::Tensor(op, slot, index) {}

  DEVICE_FUNCTION bool exists() const { return this->data != nullptr; }
  DEVICE_FUNCTION Number operator[](int64_t index) const {
    return this->template Get<Number>(index);
  }
};

// The items of a reference kernel that takes one whole line along an axis at a time.
struct AxisLines : AroundAxis {
  explicit AxisLines(const AroundAxis& shape) : AroundAxis(shape) {}

  constexpr int64_t count() const { return outer * inner; }
  // Where a line has its element `place`, in a tensor whose lines have `size` elements.
  constexpr int64_t At(int64_t line, int64_t place, int64_t size) const {
    return (line / inner * size + place) * inner + line % inner;
  }
  constexpr int64_t At(int64_t line, int64_t place) const { return At(line, place, length); }
};

DEVICE_FUNCTION inline double Cosine(double x) {
#ifdef __CUDA_ARCH__
  // cos() would need local memory for its largest arguments.
  return cospi(x / std::numbers::pi);
#else
  return cos(x);
#endif
}

DEVICE_FUNCTION inline double Sine(double x) {
#ifdef __CUDA_ARCH__
  return sinpi(x / std::numbers::pi);
#else
  return sin(x);
#endif
}

using OpFilter = std::function<bool(const OpView&)>;

// For an op that always has double as its `Number`, whatever the types of its tensors.
template <typename Target, template <typename, typename> typename Body>
Kernel PlainReferenceKernel(const OpFilter& supports = {}) {
  return {[](const Binding& op) { return Target::Bind(op, Body<Target, double>(op)); },
          [=](const OpView& op) { return Target::Takes(op) && (!supports || supports(op)); }};
}

// For an op that computes in floating point or in integers, as the type of `slot` says.
template <typename Target, template <typename, typename> typename Body>
Kernel NumberReferenceKernel(const std::string& slot, const OpFilter& supports = {}) {
  Kernel kernel = PlainReferenceKernel<Target, Body>(supports);
  kernel.bind = [slot, floats = kernel.bind](const Binding& op) {
    return IsFloat(op.Type(slot).dtype) ? floats(op) : Target::Bind(op, Body<Target, int64_t>(op));
  };
  return kernel;
}

// What a reference kernel's `Target::IndexFault` turns into.
inline Error IndexError(const std::string& name, int64_t element, int64_t index) {
  return {ErrorType::kOutOfRange,
          fmt::format("element {} of {} is {}, which is out of range", element, name, index)};
}

}  // namespace shakedown
