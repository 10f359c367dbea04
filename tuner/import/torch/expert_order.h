// A mixture of experts in PyTorch sorts its rows by expert, runs grouped matmuls, and restores the
// order. That sort spans the whole batch. Our expert_matmul sorts inside its kernel, so this pass
// removes the sort, and the layer then shards by tokens as a built-in one does.

#pragma once

#include "graph/program.h"

namespace shakedown::aten {

void KeepExpertRowsInTokenOrder(Program& forward, const OpRegistry& registry);

}  // namespace shakedown::aten
