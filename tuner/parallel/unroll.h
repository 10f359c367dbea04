// Unrolls a rank's program by its schedule into the flat program of a whole step. The executor and
// the cost model both run on that result, so they follow the same action list.

#pragma once

#include "graph/program.h"
#include "tuner/format/schedule.h"

namespace shakedown {

constexpr int64_t kMaxUnrolledOps = 2'000'000;

// Throws ResourceExhaustedError if unrolling would give more ops than that.
void RequireWithinStepLimit(const Program& program, int64_t micro_batches);

// The optimizer update comes last. Values that are the same in every micro-batch are computed once,
// and ops that need the accumulated gradients run only in the last micro-batch. A send and the
// receive that follows it from the same peer become one op, so that neither blocks the other. The
// result is not verified.
Program Unroll(const Program& program, const OpRegistry& registry, const Schedule& schedule);

}  // namespace shakedown
