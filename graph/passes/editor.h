// Edits a program in place, for passes that replace a few ops and leave the rest. Values keep their
// ids, names and flags. Until Finish the program does not change, so a pass matches against it as
// it was, and a pass that replaces nothing copies nothing.

#pragma once

#include <map>
#include <optional>

#include "graph/builder.h"
#include "graph/passes/use_def.h"

namespace shakedown {

class Editor {
 public:
  // `kept` marks the values that must still be computed, and that no match may look behind. It
  // must include LiveOut.
  Editor(Program& program, const OpRegistry& registry, std::vector<bool> kept);

  const Program& program() const { return program_; }
  const UseDef& chains() const { return chains_; }
  OpView View(const Op& op) const { return {program_, op}; }
  const Shape& Dims(ValueId value) const { return program_.type(value).shape; }
  bool IsKept(ValueId value) const { return kept_[value]; }

  // The op that writes the value; null if there is none or the value is kept.
  const Op* Behind(ValueId value) const { return kept_[value] ? nullptr : chains_.Producer(value); }
  // The ops that read the value, except shape arithmetic whose result nothing reads.
  std::vector<const Op*> Users(ValueId value) const;
  // Null if the value is kept, or has no user or several.
  const Op* SoleUser(ValueId value) const;

  // The ops added from here on go just before `anchor`, and take its role, stage and scope.
  Builder& Before(const Op& anchor);
  // From here on `old` holds what `replacement` does, which must have its type and must not come
  // after any user of `old`. Replace each value at most once.
  void Replace(ValueId old, ValueId replacement);

  // Applies the edits, and removes the ops that they have left without a use. Call it once, last.
  void Finish();

 private:
  // Marks the ops that are needed for `roots_` or have a side effect.
  std::vector<bool> LiveOps() const;

  Program& program_;
  const OpRegistry& registry_;
  UseDef chains_;
  std::vector<bool> kept_;
  // The kept values, and the results that the program computes and never reads.
  std::vector<bool> roots_;
  std::vector<bool> live_;
  std::optional<Builder> builder_;
  // For each run of added ops, the first of them and the position of its anchor.
  std::vector<std::pair<size_t, size_t>> runs_;
  // From each added value that replaces an old one, to that.
  std::map<ValueId, ValueId> replaced_;
};

}  // namespace shakedown
