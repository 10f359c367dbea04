// Rebuilds a program op by op, and leaves the source unchanged. A pass says what each op becomes;
// the rewriter carries over the state, outputs, names and each op's role, stage and scope, and
// infers the new types. It does not verify the result, which is the pass manager's job.

#pragma once

#include <functional>

#include "graph/builder.h"

namespace shakedown {

class Rewriter {
 public:
  // Must Copy the op, or Replace each of its outputs. A conditional block is one op to it.
  using Rule = std::function<void(const Op&)>;

  struct Options {
    // The program to append to. Variables of the same name are the same.
    Program start;
    // The new type of a variable, given its old first value. Empty keeps the types.
    std::function<TensorType(ValueId)> state_type;
  };

  Rewriter(const OpRegistry& registry, const Program& source, Options options = {});

  Builder& builder() { return builder_; }
  // The new value that stands for an old one.
  ValueId Mapped(ValueId old) const { return mapped_.at(old); }
  Values Mapped(Values old) const;
  // From here on `replacement` stands for `old`, and has its name.
  void Replace(ValueId old, ValueId replacement);
  // The same, for a value that keeps its own name.
  void Alias(ValueId old, ValueId existing) { mapped_.at(old) = existing; }

  // The op's inputs by slot, each given by `value_for`, or else Mapped.
  Arguments InputsOf(const Op& op,
                     const std::function<ValueId(const Slot&, ValueId)>& value_for = {}) const;
  // Adds the op on these inputs, with `changes` laid over its attributes, and returns its outputs.
  Values Clone(const Op& op, const Arguments& inputs, const Attributes& changes = {});
  // Clone, with the new outputs replacing the old.
  void Copy(const Op& op, const Arguments& inputs, const Attributes& changes = {});
  void Copy(const Op& op);

  // Feeds that were not replaced beforehand stay feeds. `finish` runs after the last op.
  // Call it once.
  Program Run(const Rule& rule, const std::function<void()>& finish = {});

 private:
  const Program& source_;
  Builder builder_;
  Values mapped_;
};

}  // namespace shakedown
