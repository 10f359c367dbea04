#pragma once

#include "comm/process_group.h"
#include "runtime/kernel.h"
#include "runtime/random.h"

namespace shakedown {

// Where a bound op's random numbers come from.
class RandomStream {
 public:
  // The op draws `elements` numbers a step on this rank. An op's own nonzero seed replaces the
  // run's seed and the op's id, so that two ops with one seed agree, as they do in Paddle.
  RandomStream(const Binding& op, int64_t elements, int64_t own_seed = 0)
      : state_(op.step_state()), id_(op.Int("random_id")), own_seed_(own_seed) {
    if (const int64_t ring = op.Int("split_ring"); ring >= 0) {
      first_ = op.resources().Get<ProcessGroup>(ring).index() * elements;
    }
  }

  // Reads device memory, so it is for kernels.
  constexpr RandomKey Key() const {
    return own_seed_ != 0 ? MakeRandomKey(own_seed_, -1, state_->step)
                          : MakeRandomKey(state_->seed, id_, state_->step);
  }
  // The index of this rank's first element in the global tensor.
  constexpr int64_t first() const { return first_; }

 private:
  const StepState* state_;
  int64_t id_;
  int64_t own_seed_;
  int64_t first_ = 0;
};

}  // namespace shakedown
