#pragma once

#include "graph/program.h"
#include "tuner/import/paddle/program_desc.h"

namespace shakedown {

// Writes a program in Paddle's form, which Import reads back to the same effect. The last version
// of each variable keeps its name, so a name means the same before and after.
ProgramDesc Export(const Program& program);

}  // namespace shakedown
