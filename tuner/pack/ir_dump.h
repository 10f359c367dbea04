// Implements --dump_ir, which writes the text form of the program after each pass.

#pragma once

#include "base/files.h"
#include "graph/passes/pass_manager.h"

namespace shakedown {

// The files are numbered in order, as in "03_partition_tp.txt". They replace those of an earlier
// dump, and never a file of the user's.
PassObserver DumpIrInto(const fs::path& folder);

}  // namespace shakedown
