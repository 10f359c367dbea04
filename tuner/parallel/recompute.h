#pragma once

#include <string>

#include "graph/program.h"

namespace shakedown {

// Has the backward pass compute the `dropped` values again just before it needs them, from those
// that are kept. A random op keeps its id, and so draws the same numbers.
Program Rematerialize(const Program& program, const OpRegistry& registry,
                      const std::vector<bool>& dropped);

}  // namespace shakedown
