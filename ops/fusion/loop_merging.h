// Joins the loops of ops into one, and turns the result into the loop of a `fusion` op.

#pragma once

#include <optional>

#include "ops/fusion/loop.h"

namespace shakedown {

// One loop that does `first` and then `second`, which takes what `first` stores without loading it.
// `second` may also be a loop over the rows of `first`. Empty if they have no iteration space in
// common, or if `second` needs a result that is complete only after the last row.
std::optional<Loop> MergeLoops(const Loop& first, const Loop& second);

// Drops the stores that `is_needed` rejects and all that only they use, moves the rest to the end,
// and settles the length of a row.
Loop FinishLoop(const Loop& loop, const std::function<bool(ValueId)>& is_needed);

}  // namespace shakedown
