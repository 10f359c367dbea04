// Lays the ranks' collectives side by side on one clock, to tell the time that a rank waits for its
// peers from that of the transfer, and to find a straggler. All times are means per step.

#pragma once

#include "tuner/profile/time_profile.h"

namespace shakedown {

struct CollectiveRow {
  struct OnRank {
    // From this rank's arrival until the last peer's, and from then to the end.
    double wait_seconds = 0;
    double transfer_seconds = 0;
    // The part in which the rank computed nothing.
    double exposed_seconds = 0;
  };

  std::string name;
  // The most that a rank receives.
  double bytes = 0;
  std::map<int, OnRank> by_rank;
  // The rank whose late arrival made the others wait longest; -1 if none waited.
  int last_rank = -1;

  OnRank Mean() const;
};

struct Straggler {
  int rank = 0;
  // How much longer than it the median other rank waits for communication.
  double seconds = 0;
  // The op at which it loses most against the other ranks.
  std::string op;
  double op_seconds = 0;
};

struct CollectiveWaits {
  // The longest exposed time first.
  std::vector<CollectiveRow> collectives;
  // By rank: how long its late arrivals made the others wait, summed over them.
  std::map<int, double> caused_seconds;
  std::optional<Straggler> straggler;
};

// Both lists have an entry for each rank that ran, in the same order.
CollectiveWaits WaitsAtCollectives(const std::vector<RankProfile>& profiles,
                                   const std::vector<RankTimes>& times);

}  // namespace shakedown
