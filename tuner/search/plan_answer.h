// Puts what `plan` has found into words and tables, for its terminal output and its report.

#pragma once

#include <string>
#include <utility>
#include <vector>

#include "tuner/search/candidate.h"

namespace shakedown {

// The recommendation and why it beats the simplest strategy that fits, or what comes closest to
// fitting. Each sentence has a line.
std::string Verdict(const Ranking& ranking);

// One part of a step's time or of a rank's memory.
struct Share {
  std::string name;
  std::string amount;
  double fraction = 0;
};
// Both take a planned candidate, and leave out what is nothing.
std::vector<Share> TimeShares(const Candidate& candidate);
std::vector<Share> MemoryShares(const Candidate& candidate);

// Both are tables whose first row has the headings. Of a large space, the first has only the
// planned candidates and the fastest of some other meshes.
std::vector<Strings> AlternativeRows(const Ranking& ranking, size_t most);
std::vector<Strings> ScalingRows(const Ranking& ranking);
// How many candidates there are, and what became of them.
std::string Tally(const Ranking& ranking);
// The fewest devices that fit each batch size.
std::string FewestDevices(const Ranking& ranking);

// All of it, for a terminal.
std::string PlanText(const Ranking& ranking);

}  // namespace shakedown
