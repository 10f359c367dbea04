// Provides the reference kernels of the gathering ops, where, tril_triu and the one-hot ops.

#pragma once

#include <algorithm>
#include <array>

#include "ops/common/reference_kernel.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/index/gather.h"

namespace shakedown {

template <typename Target, typename Number>
struct Gather {
  explicit Gather(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        indices(op, "Index"),
        fault(op, "Index"),
        items(op.Size("Out")) {
    const Shape& shape = op.Dims("X");
    const PickedDimensions picked = PickedDimensions::Of(op, shape, op.Dims("Index"));
    depth = picked.count;
    std::copy_n(shape.begin() + picked.first, depth, sizes.begin());
    picks = op.Size("Index") / depth;
    inner = Elements(shape, picked.first + depth, std::ssize(shape));
  }

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const int64_t first = i / inner % picks * depth;
    int64_t row = i / inner / picks;
    for (int dim = 0; dim < depth; ++dim) {
      const int64_t index = indices[first + dim];
      if (index < -sizes[dim] || index >= sizes[dim]) return fault.Report(first + dim, index);
      row = row * sizes[dim] + (index < 0 ? index + sizes[dim] : index);
    }
    out.Set(i, x[row * inner + i % inner]);
  }

  TensorAs<Target, Number> x, out;
  TensorAs<Target, int64_t> indices;
  typename Target::IndexFault fault;
  std::array<int64_t, kMaxRank> sizes{};
  int depth;
  int64_t picks, inner, items;
};

template <typename Target, typename Number>
struct AlongAxis {
  explicit AlongAxis(const Binding& op)
      : input(op, "Input"),
        result(op, "Result"),
        indices(op, "Index"),
        fault(op, "Index"),
        lines(AroundAxis::Of(op.Dims("Input"), op.Int("Axis"))),
        picks(op.Size("Index") / lines.count()) {}

  // Where element i of Index points in Input; -1 if that is out of range.
  DEVICE_FUNCTION int64_t Place(int64_t line, int64_t i) const {
    const int64_t index = indices[i];
    if (index >= -lines.length && index < lines.length)
      return lines.At(line, index < 0 ? index + lines.length : index);
    fault.Report(i, index);
    return -1;
  }

  TensorAs<Target, Number> input, result;
  TensorAs<Target, int64_t> indices;
  typename Target::IndexFault fault;
  AxisLines lines;
  int64_t picks;
};

template <typename Target, typename Number>
struct TakeAlongAxis : AlongAxis<Target, Number> {
  explicit TakeAlongAxis(const Binding& op)
      : AlongAxis<Target, Number>(op), items(op.Size("Index")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const int64_t inner = this->lines.inner;
    const int64_t place = this->Place(i / inner / this->picks * inner + i % inner, i);
    if (place >= 0) this->result.Set(i, this->input[place]);
  }

  int64_t items;
};

// One item takes a whole line, so that values for the same place combine in a fixed order.
template <typename Target, typename Number>
struct PutAlongAxis : AlongAxis<Target, Number> {
  explicit PutAlongAxis(const Binding& op)
      : AlongAxis<Target, Number>(op),
        values(op, "Value"),
        adds(op.String("Reduce") == "add"),
        multiplies(op.String("Reduce") == "mul"),
        takes_max(op.String("Reduce") == "amax"),
        takes_min(op.String("Reduce") == "amin"),
        items(this->lines.count()) {}

  DEVICE_FUNCTION Number Combined(Number old, Number value) const {
    if (adds) return static_cast<Number>(Wrapping(old) + Wrapping(value));
    if (multiplies) return static_cast<Number>(Wrapping(old) * Wrapping(value));
    return takes_max ? Larger(old, value) : takes_min ? Smaller(old, value) : value;
  }

  DEVICE_FUNCTION void operator()(int64_t line) const {
    for (int64_t i = 0; i < this->lines.length; ++i)
      this->result.Set(this->lines.At(line, i), this->input[this->lines.At(line, i)]);
    for (int64_t pick = 0; pick < this->picks; ++pick) {
      const int64_t i = this->lines.At(line, pick, this->picks);
      const int64_t place = this->Place(line, i);
      if (place >= 0) this->result.Set(place, Combined(this->result[place], values[i]));
    }
  }

  TensorAs<Target, Number> values;
  bool adds, multiplies, takes_max, takes_min;
  int64_t items;
};

template <typename Target, typename Number>
struct Where {
  explicit Where(const Binding& op)
      : condition(op.Data<bool>("Condition")),
        x(op, "X"),
        y(op, "Y"),
        out(op, "Out"),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const { out.Set(i, condition[i] ? x[i] : y[i]); }

  const bool* condition;
  TensorAs<Target, Number> x, y, out;
  int64_t items;
};

template <typename Target, typename Number>
struct Triangle {
  explicit Triangle(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        lower(op.Bool("lower")),
        diagonal(op.Int("diagonal")),
        rows(op.Dims("X")[op.Rank("X") - 2]),
        columns(op.Dims("X").back()),
        items(op.Size("X")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const int64_t above = i % columns - i / columns % rows;
    out.Set(i, (lower ? above <= diagonal : above >= diagonal) ? x[i] : 0);
  }

  TensorAs<Target, Number> x, out;
  bool lower;
  int64_t diagonal, rows, columns, items;
};

template <typename Target, typename Number>
struct OneHot {
  explicit OneHot(const Binding& op)
      : x(op, "X"),
        out(op, "Out"),
        fault(op, "X"),
        lenient(op.Bool("allow_out_of_range")),
        depth(op.Int("depth")),
        items(op.Size("Out")) {}

  DEVICE_FUNCTION void operator()(int64_t i) const {
    const int64_t index = x[i / depth];
    if (!lenient && (index < 0 || index >= depth)) fault.Report(i / depth, index);
    out.Set(i, static_cast<Number>(index == i % depth));
  }

  TensorAs<Target, int64_t> x;
  TensorAs<Target, Number> out;
  typename Target::IndexFault fault;
  bool lenient;
  int64_t depth, items;
};

template <typename Target>
void AddIndexReferenceKernels(KernelRegistry& kernels) {
  for (const char* name : {"gather", "index_select", "gather_nd"}) {
    kernels.Add(name, NumberReferenceKernel<Target, Gather>("X"));
  }
  kernels.Add("take_along_axis", NumberReferenceKernel<Target, TakeAlongAxis>("Input"));
  kernels.Add("put_along_axis", NumberReferenceKernel<Target, PutAlongAxis>("Input"));
  kernels.Add("where", NumberReferenceKernel<Target, Where>("X"));
  kernels.Add("tril_triu", NumberReferenceKernel<Target, Triangle>("X"));
  for (const char* name : {"one_hot_v2", "one_hot"})
    kernels.Add(name, PlainReferenceKernel<Target, OneHot>());
}

}  // namespace shakedown
