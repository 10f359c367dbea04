// Turns the masks that models build from positions and `attention_mask` into attention's own
// causal, window and padding masks, which take no memory for each pair of positions.

#pragma once

#include "graph/program.h"

namespace shakedown::aten {

// What it cannot recognise in a mask stays a tensor.
void FindAttentionMasks(Program& forward, const OpRegistry& registry);

}  // namespace shakedown::aten
