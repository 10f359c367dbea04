// Gives a random op's kernel its key and the global index of each local element. A kernel that
// draws by global index produces the same tensor however that tensor is sharded.

#pragma once

#include "runtime/kernel.h"
#include "runtime/random.h"

namespace shakedown {

class RandomStream {
 public:
  // An op's own nonzero seed replaces the run's seed and the op's id, so that two ops with one seed
  // agree, as they do in Paddle.
  explicit RandomStream(const Binding& op, int64_t own_seed = 0);

  // Reads device memory, so it is for kernels.
  constexpr RandomKey Key() const {
    return own_seed_ != 0 ? MakeRandomKey(own_seed_, -1, state_->step)
                          : MakeRandomKey(state_->seed, id_, state_->step);
  }
  // An element's index in the global tensor, from its index in this rank's shard.
  constexpr int64_t Global(int64_t local) const { return first_ + part_.OffsetsOf(local)[0]; }
  // The length of the aligned runs of local elements that are contiguous in the global tensor too.
  constexpr int64_t run() const { return part_.strides[0][0] == 1 ? part_.sizes[0] : 1; }

 private:
  const StepState* state_;
  int64_t id_;
  int64_t own_seed_;
  StridedShape part_;
  int64_t first_ = 0;
};

}  // namespace shakedown
