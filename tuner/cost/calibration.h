#pragma once

#include "tuner/cost/hardware.h"

namespace shakedown {

// Times a small transformer's ops on all the ranks at once, and collectives between two threads, in
// about a second. It starts threads, which outlive it.
Hardware CalibrateCpu(int ranks, int threads);

}  // namespace shakedown
