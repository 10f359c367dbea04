#pragma once

#include "graph/program.h"

namespace shakedown {

// Throws unless each value is written once, before it is read and in scope; each op's types are
// those that inference gives; and each persistable variable keeps its type.
void Verify(const Program& program);

// The same for a program that was not made by a Builder. It also fills in `Value::contents`.
void VerifyAndFoldShapes(Program& program);

}  // namespace shakedown
