#pragma once

#include <array>
#include <cstdint>

#include "graph/program.h"

namespace shakedown {

// What the compute stream spends a step on. The first three are the ops' roles, and the fourth is
// time in which it only waits for collectives and copies.
enum class Phase { kForward, kBackward, kOptimizer, kCommunication, kIdle };
constexpr int kTimedPhases = 4;

inline Phase PhaseOf(Role role) { return static_cast<Phase>(role); }

// It lives in device memory.
struct PhaseClock {
  // Earlier steps do not count.
  int64_t first_step = 0;
  int64_t last_lap = 0;
  std::array<int64_t, kTimedPhases> nanoseconds{};

  // Gives the time since the last lap to `ended`.
  constexpr void Lap(Phase ended, int64_t step, int64_t now) {
    if (ended != Phase::kIdle && step >= first_step) {
      nanoseconds[static_cast<int>(ended)] += now - last_lap;
    }
    last_lap = now;
  }
};

}  // namespace shakedown
