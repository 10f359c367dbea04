// The passes that turn a rank's program into the step that runs. They are applied when a trial is
// loaded or planned, before its memory is, and need no device, so both devices run the same fused
// ops. They keep the program's value ids; a value that is fused away is no longer computed.

#pragma once

#include "graph/program.h"

namespace shakedown {

struct FusionOptions {
  // Variables that must still be computed. The program's outputs, its persistable variables and
  // the gradients of its parameters always are.
  Strings kept;
  // The loss head takes so few tokens at a time that their logits fit in this.
  int64_t most_logit_bytes = 512 << 20;
  // The projections of attention are packed from this many tokens for each of their columns on.
  int64_t tokens_per_packed_column = 2;
};

// A persistable variable that holds an fp32 parameter in half precision. Whoever runs the program
// must fill it once the parameter has its initial value, and the optimizer then keeps it current.
struct HalfWeight {
  std::string name;
  std::string master;
};

// These come before a step is unrolled, since they add values.

// Keeps images channels-last through convolutions and the ops between them, with transposes where
// other ops need them. It changes nothing if those would move half as much as the convolutions do.
void UseChannelsLast(Program& program, const OpRegistry& registry, const FusionOptions& options);
// Computes attention's Q, K and V with one matmul on a packed copy of their weights, and their
// gradients likewise, unless the program recomputes or offloads.
void PackProjections(Program& program, const OpRegistry& registry, const FusionOptions& options);
// Computes the output matmul, the cross-entropy and their gradients together, a chunk of tokens at
// a time and on a vocabulary that is padded for the tensor cores. The loss moves to the backward
// pass.
void FuseLossHeads(Program& program, const OpRegistry& registry, const FusionOptions& options);
// Replaces the casts of parameters to half precision, unless the program recomputes or offloads.
std::vector<HalfWeight> KeepHalfWeights(Program& program, const FusionOptions& options);
// Gives the copies that pack many layers' weights one op, and those that unpack their gradients
// one.
void GroupCopies(Program& program, const OpRegistry& registry);

// These two come after, so that they see the accumulation over micro-batches.

// Gives a matmul the bias that is added to it, the cast of its result to fp32, and the sum that
// accumulates it.
void FuseMatmuls(Program& program, const OpRegistry& registry, const FusionOptions& options);
// Joins elementwise ops, norms and sums along rows or columns into `fusion` ops.
void FuseLoops(Program& program, const FusionOptions& options);

// Whether the program recomputes or offloads, and so cannot spare memory for copies of its weights.
bool SavesMemory(const Program& program);
// Marks the values that fusion must leave in memory.
std::vector<bool> KeptValues(const Program& program, const FusionOptions& options);

}  // namespace shakedown
