// Lowers an FX graph to our ops, node by node, with its subgraphs inlined. Nodes that the wanted
// results do not need are skipped, unless they write in place.

#pragma once

#include "tuner/import/torch/aten_call.h"

namespace shakedown::aten {

// Refuses all the ops that cannot be lowered at once, by name and module.
void RequireSupportedOps(const FxGraph& graph, const Strings& wanted,
                         const AtenLowerings& lowerings);

// `frame` must hold the graph's inputs, and gets the results of its nodes.
void LowerGraph(FxFrame& frame, const Strings& wanted, const AtenLowerings& lowerings,
                ExprBuilder& builder);

}  // namespace shakedown::aten
