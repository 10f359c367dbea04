// Tracks what is known before step 0 about the small tensors of a program that is being built. It
// knows more than `Value::contents`: the results of any op, conditions among them, and for a size
// that depends on the data, the range that it lies in.

#pragma once

#include <optional>
#include <unordered_map>

#include "graph/builder.h"
#include "graph/host_tensor.h"
#include "runtime/kernel.h"

namespace shakedown {

// The least and the most that each element of a tensor can be.
struct ValueRange {
  Reals low;
  Reals high;

  bool is_exact() const { return low == high; }
  // The smallest range that has both.
  ValueRange Union(const ValueRange& other) const;
};

class KnownValues {
 public:
  explicit KnownValues(Builder& builder) : builder_(builder) {}

  // Learns what it can of the results of an op that the builder has added.
  void Learn(const Op& op);
  void SetRange(ValueId value, ValueRange range);

  std::optional<ValueRange> RangeOf(ValueId value) const;
  std::optional<Reals> Elements(ValueId value) const;
  // Adds a constant, whose elements are then known whatever its type.
  ValueId Constant(const TensorType& type, const Reals& elements);
  // A value with the same elements as its `contents`, if they are known; else `value` itself.
  ValueId AsConstant(ValueId value);

 private:
  // The op's results, given the elements of each of its inputs. Empty if it cannot be run.
  std::vector<Reals> Run(const Op& op, const std::unordered_map<ValueId, Reals>& inputs);

  Builder& builder_;
  std::unordered_map<ValueId, ValueRange> ranges_;
  std::optional<KernelRegistry> kernels_;
};

}  // namespace shakedown
