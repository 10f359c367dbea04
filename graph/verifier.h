// Checks the invariants of the IR, and throws Error if one is broken. Each value is written once,
// before it is read and in scope; each op's output types are those that inference gives; and each
// persistable variable keeps its type.

#pragma once

#include "graph/program.h"

namespace shakedown {

void Verify(const Program& program);

// Verifies a program that was not made by a Builder. It also fills in `Value::contents`.
void VerifyAndFoldShapes(Program& program);

}  // namespace shakedown
