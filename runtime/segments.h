#pragma once

#include <vector>

#include "runtime/execution_plan.h"
#include "runtime/stream_order.h"

namespace shakedown {

// A stretch of a program that the host gives to the device in one go. Most programs are the
// reader's segment and one more; a conditional block adds some, since the host reads its condition.
struct Segment {
  // Empty where nothing runs.
  Launch launch;
  // The task, if it is one that runs on the host; else -1.
  int position = -1;
  // If set and false after the launch, the run goes on at segment `skip_to`.
  ValueId condition = kNoValue;
  size_t skip_to = 0;
  // It ends a loop's body, so the run goes to `skip_to` if the condition is true instead.
  bool repeats = false;
};

// `work` is by task, with no launch where nothing runs.
std::vector<Segment> CaptureSegments(const PlannedProgram& planned, std::vector<StreamWork> work,
                                     Streams& streams, const Laps& laps);

}  // namespace shakedown
