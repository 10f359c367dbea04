// A pipeline schedule: the actions that one rank takes in a step, in order, before its optimizer
// update. It has the form of torch.distributed.pipelining's action lists. A transfer that a stage
// does not have, such as the first stage's receive, does nothing.

#pragma once

#include <cstdint>
#include <vector>

namespace shakedown {

struct Action {
  // The numbers are stored in contexts.
  enum class Kind {
    kForward = 0,
    // The input gradient and the weight gradient together.
    kBackward = 1,
    // The part of the backward pass that the previous stage waits for, and the rest of it. A
    // schedule has either these two or kBackward.
    kBackwardInput = 2,
    kBackwardWeight = 3,
    kReceiveForward = 4,
    kSendForward = 5,
    kReceiveBackward = 6,
    kSendBackward = 7,
  };

  Kind kind = Kind::kForward;
  // A rank may hold several stages, which Megatron-LM calls model chunks.
  int stage = 0;
  int64_t micro_batch = 0;

  bool operator==(const Action&) const = default;
};
using Schedule = std::vector<Action>;

// Appends a forward or backward action, with the receive before it and the send after it.
void AppendWithTransfers(Schedule& schedule, const Action& compute);

// The 1F1B schedule of PipeDream-Flush, for a rank that holds one stage. The stage first fills the
// pipeline, then alternates one forward and one backward pass, and then drains it.
Schedule OneForwardOneBackward(int stage, int stages, int64_t micro_batches);

// At least 1.
int64_t MicroBatchesIn(const Schedule& schedule);

}  // namespace shakedown
