#pragma once

#include "graph/program.h"

namespace shakedown {

// Starts each fetch of parameters where the one before it was, so that it runs beside that one's
// users.
void Prefetch(Program& program);

}  // namespace shakedown
