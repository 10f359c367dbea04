#pragma once

#include "graph/program.h"

namespace shakedown {

// Throws unless each value is written once, before it is read and in scope; each op's types are
// those that inference gives; and each persistable variable keeps its type.
void Verify(const Program& program);

}  // namespace shakedown
