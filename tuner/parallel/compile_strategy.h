// Turns the user's shorthand into a parallel plan. This is the only place that says what a
// strategy's keys do to a program.

#pragma once

#include "tuner/models/model.h"
#include "tuner/parallel/parallel_plan.h"
#include "tuner/parallel/pipeline_schedules.h"
#include "tuner/parallel/strategy.h"

namespace shakedown {

// Refuses a strategy whose sizes do not divide the model's batch or its attention heads.
ParallelPlan CompileStrategy(const Strategy& strategy, const Model& model);

// Parts of that plan which need no look at the model. The first refuses a batch that does not
// divide.
int64_t CountMicroBatches(const Strategy& strategy, int64_t batch_size);
PipelineShape PipelineShapeOf(const Strategy& strategy, int64_t micro_batches);

}  // namespace shakedown
