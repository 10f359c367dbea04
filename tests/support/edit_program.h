#pragma once

#include "graph/serialization.h"
#include "tests/support/runner.h"
#include "tuner/import/load_context.h"

namespace shakedown {

// Changes the main program of a context that Shakedown packed from a model.
inline void EditProgram(const fs::path& context_file, const std::function<void(Program&)>& edit) {
  TrialContext context = LoadContext(context_file);
  Program program = StoredProgram(context.main_program).Load(Ops());
  edit(program);
  context.main_program = Serialize(program);
  WriteFileAtomically(context_file, Serialize(context));
}

}  // namespace shakedown
