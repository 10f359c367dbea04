// Finds how much memory and how many cores this process may use, given its control groups, resource
// limits and CPU affinity, and starts a thread pool within those limits.

#pragma once

#include <cmath>
#include <cstdint>
#include <string>
#include <vector>

#include "base/files.h"

namespace shakedown {

// What control groups, v1 or v2, leave to this process. Each figure is the tightest of its own
// group's and those above it.
struct CgroupLimits {
  // The memory limit, less what the group holds that the kernel cannot drop.
  int64_t free_bytes = INT64_MAX;
  // The CPU quota over its period.
  double cores = HUGE_VAL;
  // The same for the processes of one kernel that share that quota. Empty if there is none.
  std::string quota_group;

  // `root` is where /proc and the mounts are looked for.
  static CgroupLimits Read(const fs::path& root = "/");
};

// The text after the colon on the first line of a /proc file that starts with `key`.
std::string ProcField(const fs::path& file, std::string_view key);

// The memory that each of `processes` like this one can still take: its share of what the host and
// the control group have free, or less under `ulimit -v`.
int64_t FreeHostBytes(int processes = 1);
// The most that this process could touch before the kernel kills it. Swap space counts.
int64_t BytesBeforeOomKill();

// The ids of the CPUs that this process's threads may run on.
std::vector<int> AllowedCpus();

// The threads for a process whose share of AvailableCores() is `cores`. OMP_NUM_THREADS sets the
// number, but does not raise it above the share where other processes have the rest.
int DefaultThreadCount(double cores);

// Starts the calling thread's pool of ThreadCount() threads, or throws ResourceExhaustedError.
// OpenMP itself would end the process.
void StartThreadPool();

}  // namespace shakedown
