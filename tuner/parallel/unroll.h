#pragma once

#include <vector>

#include "graph/program.h"
#include "tuner/format/schedule.h"

namespace shakedown {

constexpr int64_t kMaxUnrolledOps = 2'000'000;
// Throws ResourceExhaustedError if unrolling would give more ops than that.
void RequireWithinStepLimit(const Program& program, int64_t micro_batches);

// A stage first fills the pipeline, then alternates one forward and one backward, then drains it.
Schedule OneForwardOneBackward(int stage, int stages, int64_t micro_batches);
int64_t MicroBatchesIn(const Schedule& schedule);

// The name of a value in all but the last micro-batch, which keeps the plain one.
std::string NameInMicroBatch(const std::string& name, int64_t micro_batch);

// The flat program of a whole step, with the update last. What is the same in every micro-batch is
// computed once, and what follows from a sum over them only in the last. A send that faces the
// receive after it becomes one op with it.
Program Unroll(const Program& program, const OpRegistry& registry, const Schedule& schedule);

}  // namespace shakedown
