#include "graph/passes/use_def.h"

namespace shakedown {

UseDef::UseDef(const Program& program)
    : producers_(program.values.size()), users_(program.values.size()) {
  for (const Op& op : program.ops) {
    for (const ValueId input : AllInputs(op)) {
      if (users_[input].empty() || users_[input].back() != &op) users_[input].push_back(&op);
    }
    for (const ValueId output : Flatten(op.outputs)) producers_[output] = &op;
  }
}

std::vector<bool> LiveOut(const Program& program) {
  std::vector<bool> live(program.values.size());
  for (const ValueId output : program.outputs) live[output] = true;
  for (const State& state : program.state) live[state.last()] = true;
  return live;
}

}  // namespace shakedown
