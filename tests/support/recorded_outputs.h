#pragma once

#include "graph/op_view.h"
#include "ops/norm/batch_norm.h"

namespace shakedown {

// The outputs of a row of the op table that Paddle's CPU kernel fills in, which the record has.
inline Values RecordedOutputs(const Program& row_program) {
  const OpView op(row_program, row_program.ops.back());
  if (op.def().name != "batch_norm" || !UsesRunningStatistics(op)) return row_program.outputs;
  return op.Operands("Y");
}

}  // namespace shakedown
