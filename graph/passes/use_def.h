// Use-def chains: the op that writes each value, and the ops that read it. A conditional block
// counts as one op that reads all that its body reads. The chains point into the program, and are
// valid until its ops change.

#pragma once

#include <vector>
#include "graph/program.h"

namespace shakedown {

class UseDef {
 public:
  explicit UseDef(const Program& program);

  // Null for a feed and for a persistable variable's initial value.
  const Op* Producer(ValueId value) const { return producers_[value]; }
  // The ops that read the value or its shape, in program order, each once.
  const std::vector<const Op*>& Users(ValueId value) const { return users_[value]; }

 private:
  std::vector<const Op*> producers_;
  std::vector<std::vector<const Op*>> users_;
};

// Marks the values that outlive a run: its outputs and the final values of persistable variables.
std::vector<bool> LiveOut(const Program& program);

}  // namespace shakedown
