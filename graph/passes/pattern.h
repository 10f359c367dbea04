// Matches a tree of ops, starting at a value and following its producers. For example, this finds
// the tensor that is broadcast and then reshaped into `keys`:
//
//   ValueId source = kNoValue;
//   Pattern::ResultOf(Trait::kBroadcast)
//       .WithInput("X", Pattern::AnyValue().BindTo(source))
//       .ThroughViews()
//       .Match(chains, keys);

#pragma once

#include <functional>
#include <string>
#include <vector>
#include "graph/passes/use_def.h"

namespace shakedown {

class Pattern {
 public:
  static Pattern AnyValue() { return {}; }
  // A result of an op that has this trait.
  static Pattern ResultOf(Trait trait);

  // The op's slot must hold one value, which matches `operand`.
  Pattern WithInput(std::string slot, Pattern operand) &&;
  // Any number of views, such as reshapes, may come between the op and the value.
  Pattern ThroughViews() &&;
  // A match sets `value` to what this pattern matched, before any such views.
  Pattern BindTo(ValueId& value) &&;

  // Sets the bound values only if the whole pattern matches.
  bool Match(const UseDef& chains, ValueId value) const;

 private:
  using Bindings = std::vector<std::pair<ValueId*, ValueId>>;

  bool Match(const UseDef& chains, ValueId value, Bindings& bindings) const;

  std::optional<Trait> trait_;
  Strings slots_;
  std::vector<Pattern> operands_;
  bool through_views_ = false;
  ValueId* bound_ = nullptr;
};

}  // namespace shakedown
