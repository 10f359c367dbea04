// Finds fused ops in their written-out forms, so that an imported program runs and shards like a
// built-in model. Each pass changes results only by rounding, and leaves a form alone if a value
// inside it is kept or has another use.

#pragma once

#include "graph/passes/editor.h"
#include "ops/fusion/fusion.h"

namespace shakedown {

// For a forward program that is yet to be differentiated: attention, RoPE, RMSNorm and gated
// activations.
void Canonicalize(Program& forward, const OpRegistry& registry);
// For a program that is about to run, with or without a backward pass: attention and RoPE. Fused
// loops take the other forms as they are.
void CanonicalizeAttention(Program& program, const OpRegistry& registry,
                           const FusionOptions& options);

// The passes that those two run. Attention and RoPE take their heads after the positions, so their
// passes add transposes, which the last pass cancels against the program's own.
void FindAttention(Editor& editor);
// For attention that is one op already, and whose keys and values went through repeat_kv.
void FindGroupedHeads(Editor& editor);
void FindRotaryEmbeddings(Editor& editor);
void FindRmsNorms(Editor& editor);
void FindGatedActivations(Editor& editor);
void CancelTransposes(Editor& editor);

}  // namespace shakedown
