#pragma once

#include <cstdint>
#include <vector>

namespace shakedown {

// Bytes that are in use from task `first` to task `last`, both included.
struct LiveInterval {
  static constexpr int kNoFamily = -1;

  int64_t bytes = 0;
  int first = 0;
  int last = 0;
  // The copies of one buffer in different micro-batches form a family.
  int family = kNoFamily;
  int micro_batch = 0;
  // Whether it starts as a value that each micro-batch has, even if its family has no other member.
  bool is_repeated = false;
};

// As in MicroBatches.
struct Pipelining {
  int in_flight = 1;
  int steady_from = 0;
  bool interleaves = false;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

// Places the intervals so that those in use together do not overlap.
//
// A family rotates through a few slots, one for each micro-batch in flight, and the slots are what
// is packed (modulo variable expansion, as in software pipelining). Once the step is long enough to
// show every way in which two families interfere, further micro-batches change no offset.
//
// Where families stay for different numbers of micro-batches, as under the interleaved and
// zero-bubble schedules, their slots fit together badly. The intervals that outlast their
// micro-batch's turn then share a pool with all others of their size.
Packing Pack(const std::vector<LiveInterval>& intervals, const Pipelining& pipelining = {});

// The most bytes in use at once, which no packing can beat.
int64_t PeakLiveBytes(const std::vector<LiveInterval>& intervals);

}  // namespace shakedown
