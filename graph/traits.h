// Traits say what kind of work an op does. Passes ask about traits and never about an op's name, so
// a new op is sharded and costed correctly once its definition lists them. A gradient op has the
// traits of its forward op where they are true of it too.

#pragma once

#include <cstdint>
#include <initializer_list>

namespace shakedown {

enum class Trait {
  // Each output element depends only on the same element of each input, after broadcasting.
  kElementwise,
  // It combines the elements of its input along some dimensions.
  kReduction,
  // A matmul, a convolution or attention: the ops that run on tensor cores and count as model
  // FLOPs.
  kContraction,
  // Scaled dot-product attention on Q, K and V, each [batch, sequence, heads, head width].
  kAttention,
  // It copies or rearranges elements, and does no arithmetic.
  kDataMovement,
  // It updates `Param`, and the state that goes with it, from `Grad`.
  kOptimizerUpdate,
  // It waits for the other ranks of the process group `ring_id`.
  kCollective,

  // Kinds of collective.
  kAllReduce,
  kAllGather,
  kSendRecv,
  kPermute,  // each rank passes its tensors to the next
  kBarrier,

  // Ops that passes treat in a way of their own.
  kAddN,          // the sum of any number of tensors
  kBoundedShape,  // marks how much of its input, which is padded to a bound, is data
  kBroadcast,     // repeats its input along some dimensions
  kCast,          // changes only the data type
  kCrossEntropy,  // softmax with cross-entropy, which can be sharded over its classes
  kDataSource,    // gives the step's batch
  kEmbedding,     // looks up rows of `W`, which can be sharded over its rows
  kExpertMatmul,  // multiplies each row of `X` by the weight of the expert that `Experts` names
  kHostToDevice,  // copies an offloaded variable to the device
  kLayerNorm,
  kLocalShard,     // takes one rank's or one micro-batch's shard of a replicated tensor
  kLoopArguments,  // gives a loop's body the values that the loop carries
  kMicroBatchSum,  // accumulates its input over the micro-batches of a step
  kTranspose,

  // Ops that exist only between the parallel passes; see tuner/parallel/interim_ops.h.
  kParameterUse,
  kParameterGradient,
  kReshard,
  kTokenExchange,
};

class Traits {
 public:
  constexpr Traits() = default;
  constexpr Traits(std::initializer_list<Trait> traits) {
    for (const Trait trait : traits) Add(trait);
  }

  constexpr void Add(Trait trait) { bits_ |= Bit(trait); }
  constexpr bool Has(Trait trait) const { return (bits_ & Bit(trait)) != 0; }

 private:
  static constexpr uint64_t Bit(Trait trait) { return uint64_t{1} << static_cast<int>(trait); }

  uint64_t bits_ = 0;
};

}  // namespace shakedown
