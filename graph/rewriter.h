#pragma once

#include <functional>

#include "graph/builder.h"

namespace shakedown {

// Rebuilds a program op by op. A pass says what each op becomes; the rewriter carries over the
// state, outputs, names and roles, infers the new types, and verifies the result.
class Rewriter {
 public:
  // Must Copy the op, or Replace each of its outputs. It sees the bodies of conditional blocks,
  // but not the blocks themselves.
  using Rule = std::function<void(const Op&)>;

  Rewriter(const OpRegistry& registry, const Program& source);

  Builder& builder() { return builder_; }
  // The new value that stands for an old one.
  ValueId Mapped(ValueId old) const { return mapped_.at(old); }
  // From here on `replacement` stands for `old`, and has its name.
  void Replace(ValueId old, ValueId replacement);
  // Adds the op on the new values, with `changes` laid over its attributes.
  void Copy(const Op& op, const Attributes& changes = {});

  // Feeds that were not replaced beforehand stay feeds. `finish` runs after the last op.
  // Call it once.
  Program Run(const Rule& rule, const std::function<void()>& finish = {});

 private:
  Values Mapped(Values old) const;
  void RewriteBlock(const std::vector<Op>& ops, const Rule& rule);

  const Program& source_;
  Builder builder_;
  Values mapped_;
};

}  // namespace shakedown
