#pragma once

#include "comm/join/join_groups.h"
#include "ops/backend.h"
#include "ops/op_table.h"

namespace shakedown {

// The process group of one rank that a row's collective runs in, as group 0.
JoinedGroups JoinAlone(const Backend& backend);

// Two ways to run a row of the op table on a back end. Both return the program's outputs. A
// collective joins a group of its own unless it is given one.

// Each tensor, and each kernel's workspace, in an allocation of exactly its size, where a memory
// checker sees a kernel overstep it.
Tensors RunApart(const FedProgram& row, const Backend& backend,
                 const JoinedGroups* groups = nullptr);

// As a trial would: in one arena, in place, tuned and captured.
Tensors RunPlanned(const FedProgram& row, const Backend& backend,
                   const JoinedGroups* groups = nullptr);

}  // namespace shakedown
