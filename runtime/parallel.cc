#include "runtime/parallel.h"

#include <omp.h>

#include <algorithm>

#include "runtime/host_limits.h"

namespace shakedown {

int AvailableCores() {
  // A quota is rounded down: a throttled thread would hold up the others at the end of each loop.
  static const double quota = CgroupLimits::Read().cores;
  return static_cast<int>(std::clamp<double>(quota, 1, omp_get_num_procs()));
}

void SetThreadCount(int threads) { omp_set_num_threads(threads); }
int ThreadCount() { return omp_get_max_threads(); }
int ThreadIndex() { return omp_get_thread_num(); }

void RunInParallel(int64_t count, int64_t grain, const void* body, RangeCallback callback) {
  const int64_t useful = std::min<int64_t>(ThreadCount(), count / grain);
  if (useful <= 1) return callback(body, 0, count);
    // Always start all threads: libgomp allocates a new OpenMP team whenever the size changes.
#pragma omp parallel
  {
    const int64_t shares = std::min<int64_t>(useful, omp_get_num_threads());
    const int64_t share = omp_get_thread_num();
    if (share < shares) callback(body, count * share / shares, count * (share + 1) / shares);
  }
}

}  // namespace shakedown
