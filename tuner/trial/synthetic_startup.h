#pragma once

#include "graph/program.h"

namespace shakedown {

// A startup program that gives plausible values to all the state that `main` reads.
Program SyntheticStartup(const Program& main, const OpRegistry& registry);

}  // namespace shakedown
