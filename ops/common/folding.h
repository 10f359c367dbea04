// Helps an op's `infer` function constant-fold shape arithmetic. A result is folded only if it is
// small and all of its elements are known before step 0.

#pragma once

#include <optional>

#include "graph/contents.h"
#include "graph/op_view.h"

namespace shakedown {

// The contents of a result of this type, from element(zero, index), where `zero` has the result's
// C++ type. An element that gives nothing leaves the result unknown.
template <typename Element>
std::optional<Ints> Folded(const TensorType& type, const Element& element) {
  if (!CanBeKnown(type)) return std::nullopt;
  return VisitDType(type.dtype, [&]<typename T>(T zero) -> std::optional<Ints> {
    Ints contents;
    for (int64_t i = 0; i < type.elements(); ++i) {
      const std::optional<T> number = element(zero, i);
      if (!number) return std::nullopt;
      contents.push_back(AsContent(*number));
    }
    return contents;
  });
}

// An element of an input, if it is known before step 0. `T` is the input's C++ type, or a wider one
// of its kind.
template <typename T>
std::optional<T> KnownElement(const OpView& op, std::string_view slot, int64_t index) {
  const std::optional<Ints>& contents = op.program().values[op.Operand(slot)].contents;
  return contents ? std::optional(FromContent<T>((*contents)[index])) : std::nullopt;
}

}  // namespace shakedown
