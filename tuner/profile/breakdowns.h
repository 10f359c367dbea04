// Sums a trial's time and memory by name, and subtracts one trial's sums from another's.

#pragma once

#include "tuner/profile/profile.h"

namespace shakedown {

// Seconds or bytes, by name.
using Amounts = std::vector<std::pair<std::string, double>>;

// In the order of the kinds, under their names in JSON.
Amounts BytesByKind(const MemoryPeak& peak);
// The largest first. The workspace and the fragmentation are in no module, and are left out.
Amounts BytesByModule(const MemoryPeak& peak);

struct AmountChange {
  std::string name;
  double first = 0;
  double second = 0;

  double change() const { return second - first; }
};

// Each list has the largest change first, and is empty where either trial lacks its figures.
struct TrialDifference {
  using Changes = std::vector<AmountChange>;

  Changes phases;
  Changes op_types;
  Changes modules;
  Changes ops;
  Changes memory_kinds;
  Changes memory_modules;
};

TrialDifference DifferenceOf(const TrialProfile& first, const TrialProfile& second);

}  // namespace shakedown
