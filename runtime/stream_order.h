#pragma once

#include <vector>

#include "runtime/device.h"
#include "runtime/footprint.h"

namespace shakedown {

struct StreamWork {
  Stream stream = Stream::kCompute;
  Footprint footprint;
  Launch launch;
  Phase phase = Phase::kForward;
};

// Ends a phase on the compute stream, where phases are timed.
struct Laps {
  std::array<Launch, kTimedPhases + 1> by_phase;

  void operator()(Phase ended) const {
    if (const Launch& lap = by_phase[static_cast<int>(ended)]) lap();
  }
};

// For each piece of work, the earlier ones on other streams that it must wait for, so that the
// result is that of running all in order. They follow from addresses, so they cover the reuse of
// the arena as well as the program's own dependencies.
std::vector<std::vector<int>> WaitsOf(const std::vector<StreamWork>& work);

// For each piece of work, the piece that it can run right after. That is itself, except for the
// optimizer's work on kCompute, which goes as early as its addresses allow.
std::vector<int> EarliestPlaces(const std::vector<StreamWork>& work);

// One launch of all the work, which starts and ends on kCompute.
Launch OnStreams(std::vector<StreamWork> work, Streams& streams, const Laps& laps);

}  // namespace shakedown
