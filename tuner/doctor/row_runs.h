#pragma once

#include "ops/backend.h"
#include "ops/op_table.h"

namespace shakedown {

// Two ways to run a row of the op table on a back end. Both return the program's outputs.

// Each tensor, and each kernel's workspace, in an allocation of exactly its size, where a memory
// checker sees a kernel overstep it.
Tensors RunApart(const FedProgram& row, const Backend& backend);

// As a trial would: in one arena, in place, tuned and captured.
Tensors RunPlanned(const FedProgram& row, const Backend& backend);

}  // namespace shakedown
