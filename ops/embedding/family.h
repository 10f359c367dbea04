// Registers the embedding lookups: lookup_table, lookup_table_v2 and the vocabulary-parallel
// c_embedding.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineLookupTable(OpRegistry& ops);

// The id that a lookup or its gradient skips, or -1. Paddle's `padding_idx` reads as zeros and gets
// no gradient. `frozen_row` is PyTorch's padding index, which is read like any other row.
inline int64_t SkippedId(const OpView& op) {
  const bool is_gradient = op.def().name.ends_with("_grad");
  return is_gradient && op.Int("frozen_row") >= 0 ? op.Int("frozen_row") : op.Int("padding_idx");
}

void AddLookupTableCpu(KernelRegistry& kernels);

inline Family EmbeddingFamily() { return {{DefineLookupTable}, {AddLookupTableCpu}}; }

namespace cuda {

void AddLookupTable(KernelRegistry& kernels);

inline KernelList EmbeddingKernels() { return {AddLookupTable}; }

}  // namespace cuda
}  // namespace shakedown
