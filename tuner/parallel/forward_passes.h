#pragma once

#include <set>
#include <string>

#include "graph/program.h"
#include "tuner/parallel/blocks.h"

namespace shakedown {

// The passes over the global forward program, in the order in which they run.

// Decomposes layer_norm into plain ops, so that it can be sharded by features.
Program DecomposeNorms(const Program& forward, const OpRegistry& registry);

// Repeats the key and value heads of grouped-query attention until they divide into `shards`.
Program RepeatKeyHeads(const Program& forward, const OpRegistry& registry, int64_t shards);
bool HasTooFewKeyHeads(const OpView& op, int64_t shards);

// Splits the program into pipeline stages, balanced by cost, and gives each op that depends on a
// parameter its stage. A stage reads parameters through use_parameter, and the activations of the
// stage before it through an assign.
Program AssignStages(const Program& forward, const OpRegistry& registry, int64_t stage_count,
                     BlockBoundaries& boundaries);

// The same for a program whose ops say which stage they are in.
Program KeepStages(Program forward, const OpRegistry& registry, BlockBoundaries& boundaries);

// Runs matmuls, convolutions and attention in half precision, as torch.autocast does. An op of
// Precision::kFollow takes the precision of its activations, and the rest run in fp32.
Program Autocast(const Program& forward, const OpRegistry& registry, DType precision);

}  // namespace shakedown
