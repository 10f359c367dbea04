// Slices a program along its data flow: finds what some values depend on or what depends on them,
// and extracts a set of ops as a program. Masks of ops are indexed like `Program::ops`, and masks
// of values by ValueId.

#pragma once

#include "graph/program.h"

namespace shakedown {

// Marks the ops that `roots` are computed from, without going past a value that is `given`.
std::vector<bool> NeededOps(const Program& program, const Values& roots,
                            const std::vector<bool>& given = {});

// The marked ops as a program of their own. What they read but do not write is its state, if it was
// state, and else a feed. It keeps the updates of state that they make.
Program Subprogram(const Program& program, const std::vector<bool>& ops, const Values& outputs);

// Marks the values that are computed from the data of `sources`, and those themselves.
std::vector<bool> Downstream(const Program& program, const Values& sources);
// The same from all parameters, frozen or not.
std::vector<bool> DownstreamOfParameters(const Program& program);

}  // namespace shakedown
