#pragma once

#include <set>
#include <string>

#include "graph/program.h"

namespace shakedown {

// The names of the activation checkpoints, from which recomputation starts.
using Checkpoints = std::set<std::string, std::less<>>;

// Has the backward pass compute the `dropped` values again just before it needs them, from those
// that are kept. A random op keeps its id, and so draws the same numbers.
Program Rematerialize(const Program& program, const OpRegistry& registry,
                      const std::vector<bool>& dropped);

// Marks the activations between checkpoints. Those after the last checkpoint are kept, since the
// backward pass needs them at once.
std::vector<bool> BetweenCheckpoints(const Program& program, const Checkpoints& checkpoints);

}  // namespace shakedown
