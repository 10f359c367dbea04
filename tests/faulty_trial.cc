// Linked into a copy of shakedown-trial, in place of two of the runtime's functions. The variable
// PLANTED_FAULT turns on a fault that exists only where launches are "fused" or "overlapped".

#include <cstdlib>
#include <string_view>

#include "runtime/launch_fusion.h"

namespace shakedown {

// The linker's --wrap gives these names their meaning.
decltype(FuseLaunches) RealFuseLaunches asm("__real_" FUSE_LAUNCHES);
decltype(FuseLaunches) FaultyFuseLaunches asm("__wrap_" FUSE_LAUNCHES);
decltype(WaitsOf) RealWaitsOf asm("__real_" WAITS_OF);
decltype(WaitsOf) FaultyWaitsOf asm("__wrap_" WAITS_OF);

namespace {

bool IsPlanted(std::string_view fault) {
  const char* const planted = std::getenv("PLANTED_FAULT");
  return planted != nullptr && planted == fault;
}

}  // namespace

// The last fused launch of backward leaves its result 25% too large. Under Adam that moves no loss.
void FaultyFuseLaunches(std::span<const Task> tasks, std::span<const Launch> launches,
                        std::span<const Footprint> probed, std::span<StreamWork> work,
                        std::span<size_t> launched_by) {
  RealFuseLaunches(tasks, launches, probed, work, launched_by);
  for (size_t task = tasks.size(); IsPlanted("fused") && task-- > 0;) {
    StreamWork& fused = work[launched_by[task]];
    if (launched_by[task] == task || fused.phase != Phase::kBackward) continue;
    const ByteRange bytes = fused.footprint.writes.back();
    const std::span result(reinterpret_cast<float*>(const_cast<std::byte*>(bytes.data())),
                           bytes.size() / sizeof(float));
    fused.launch = InSequence({fused.launch, [result] {
                                 for (float& element : result) element *= 1.25F;
                               }});
    return;
  }
}

// The update does not wait for the all-reduce of the gradients.
std::vector<std::vector<int>> FaultyWaitsOf(const std::vector<StreamWork>& work) {
  std::vector<std::vector<int>> waits = RealWaitsOf(work);
  for (size_t i = 0; IsPlanted("overlapped") && i < work.size(); ++i) {
    if (work[i].phase == Phase::kOptimizer) waits[i].clear();
  }
  return waits;
}

}  // namespace shakedown
