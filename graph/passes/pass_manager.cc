#include "graph/passes/pass_manager.h"

#include "graph/verifier.h"

namespace shakedown {

Program PassManager::Run(Program program) const {
  for (const NamedPass& pass : passes_) {
    program = pass.run(std::move(program));
    Check(pass.name, program);
  }
  return program;
}

void PassManager::Check(const std::string& pass, const Program& result) const {
  if (verifies_) Within("after the pass " + pass, [&] { Verify(result); });
  if (observer_) observer_(pass, result);
}

}  // namespace shakedown
