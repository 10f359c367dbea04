// Works out how many CPU cores each rank may use, from the affinity masks and cgroup quotas of the
// ranks on its host, so that together they do not oversubscribe it. AgreeOnCoreShare is collective:
// every rank must call it, and it waits for all of them.

#pragma once

#include <string>
#include <vector>

#include "comm/store.h"

namespace shakedown {

// The processors that a rank may use.
struct CpuClaim {
  // Containers on one host have the same.
  std::string boot_id;
  std::vector<int> cpus;
  // As in CgroupLimits; the quota counts only if there is a group.
  std::string quota_group;
  double quota_cores = 0;

  static CpuClaim OfThisProcess();
};

// How many cores are rank `rank`'s, when each CPU and each quota is divided evenly among the ranks
// that claim it. It need not be a whole number.
double CoreShare(const std::vector<CpuClaim>& claims, int rank);

// This process's share, as one of `size` that all call this. A launcher may have bound each to
// cores of its own, or all to the same, and only their masks tell which.
double AgreeOnCoreShare(Store& store, int rank, int size);

}  // namespace shakedown
