// Gives a random op's kernel its key and the global index of each local element. A kernel that
// draws by global index produces the same tensor however that tensor is sharded.

#pragma once

#include "runtime/kernel.h"
#include "runtime/random.h"

namespace shakedown {

// A rank's shard of a tensor that is seen as blocks of `stride` elements: one run from each block,
// or under `mirrored` that run and its mirror image. The attribute `strided_shards` lists the
// fields of each, in the order in which they apply.
struct StridedShard {
  static constexpr int kFields = 5;
  static constexpr int kMost = 8;

  // The rank's position in this process group says which run it has. For group -1, `position` does.
  int64_t group_id = -1;
  int64_t position = 0;
  int64_t run = 1;
  int64_t stride = 1;
  int64_t mirrored = 0;

  // An element's index in the tensor, from its index in the shard.
  constexpr int64_t Unsharded(int64_t index) const {
    const int64_t runs = index / run;
    const int64_t start = (runs & mirrored) == 0 ? position * run : stride - (position + 1) * run;
    return (runs >> mirrored) * stride + start + index % run;
  }
};

std::vector<StridedShard> StridedShardsOf(const AttributeView& op);
Ints AsAttribute(const std::vector<StridedShard>& shards);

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
  constexpr int64_t Global(int64_t local) const {
    for (int i = strided_count_ - 1; i >= 0; --i) local = strided_[i].Unsharded(local);
    return first_ + part_.OffsetsOf(local)[0];
  }
  // The length of the aligned runs of local elements that are contiguous in the global tensor too.
  constexpr int64_t run() const { return run_; }

 private:
  const StepState* state_;
  int64_t id_;
  int64_t own_seed_;
  StridedShape part_;
  int64_t first_ = 0;
  int64_t run_;
  std::array<StridedShard, StridedShard::kMost> strided_{};
  int strided_count_ = 0;
};

}  // namespace shakedown
