// Passes that remove ops and change no result. They keep every feed and persistable variable, and
// do not look inside conditional blocks.

#pragma once

#include <functional>
#include "graph/program.h"

namespace shakedown {

// Removes the ops that no output, persistable variable or side effect needs. A collective and the
// read of a batch are side effects.
Program EliminateDeadCode(Program program);

// Where two ops of one role and stage compute the same thing from the same values, the users of the
// second read the first. This lengthens lifetimes, so it applies only to the ops that `may_merge`
// accepts. It never merges random ops, side effects, or ops whose results outlive a run.
Program EliminateCommonSubexpressions(Program program,
                                      const std::function<bool(const Op&)>& may_merge);

}  // namespace shakedown
