// What the passes that look for a written-out form have in common.

#pragma once

#include <initializer_list>
#include <optional>

#include "graph/passes/editor.h"

namespace shakedown {

// Whether there is an op, and it has one of these names.
bool IsOneOf(const Op* op, std::initializer_list<std::string_view> names);
bool HasOp(const Program& program, std::initializer_list<std::string_view> names);

// Whether there is an op, and it gives its input's elements in their order.
bool IsPlainView(const Op* op);
// The value behind any number of those.
ValueId BaseOf(const Editor& editor, ValueId value);
// The value behind any number of assigns.
ValueId Unaliased(const Editor& editor, ValueId value);

// What a `scale` op multiplies by, if that is all that it does.
std::optional<double> FactorOf(const Editor& editor, const Op* op);
// The number that a constant is filled with.
std::optional<double> FillOf(const Editor& editor, ValueId value);

// The operands of an elementwise op of two, in both orders. There are none unless the op has this
// name and broadcasts as NumPy does.
std::vector<std::pair<ValueId, ValueId>> OperandsOf(const Editor& editor, const Op* op,
                                                    std::string_view name);

// `value` itself if the permutation changes nothing.
ValueId Transposed(Builder& builder, ValueId value, const Ints& permutation);

}  // namespace shakedown
