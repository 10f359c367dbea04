#pragma once

#include <string>
#include <vector>

#include "graph/program.h"

namespace shakedown {

// Gives a module to the ops and values that have no scope of their own, such as a parameter, its
// gradient's all-reduce and its update. A name is empty where no one module is meant.
class ModuleIndex {
 public:
  explicit ModuleIndex(const Program& program);

  std::string OfValue(ValueId value) const { return scopes_[value] ? *scopes_[value] : ""; }
  std::string OfOp(const Op& op) const;

 private:
  // The module that all of these values are in, apart from scalars and those that are in none.
  ModuleScope Shared(const Values& values) const;
  void PassOn(const Op& op);

  const Program& program_;
  std::vector<ModuleScope> scopes_;
};

}  // namespace shakedown
