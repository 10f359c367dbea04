#pragma once

#include <functional>

#include "graph/attribute.h"
#include "tuner/check/check_record.h"

namespace shakedown {

struct Tolerances {
  double rtol = 1e-4;
  // These two are fractions of the recorded figure. Without the second, speed fails nothing.
  double max_growth = 0;
  std::optional<double> max_slowdown;
};

// Further runs of the program, which are asked for only to confirm a difference.
struct Reruns {
  // With the weights moved as rounding moves them.
  std::function<Answers()> perturbed;
  std::function<double()> step_seconds;
};

struct Findings {
  Strings failures;
  Strings notes;
};

// Compares as much as both have: the plans always, and the runs if both ran.
Findings CompareWithRecord(const Observation& recorded, const Observation& now,
                           const Tolerances& tolerances, const Reruns& reruns);

// Such as "0.0123 ms".
std::string FormatStepTime(double seconds);

}  // namespace shakedown
