// Linked into a copy of shakedown-trial, in place of two of its functions. The variable
// PLANTED_FAULT turns on a fault that exists only where ops are "fused" or "overlapped".

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "ops/fusion/fusion.h"
#include "ops/fusion/loop.h"
#include "runtime/stream_order.h"

namespace shakedown {

// The linker's --wrap gives these names their meaning.
decltype(FuseLoops) RealFuseLoops asm("__real_" FUSE_LOOPS);
decltype(FuseLoops) FaultyFuseLoops asm("__wrap_" FUSE_LOOPS);
decltype(WaitsOf) RealWaitsOf asm("__real_" WAITS_OF);
decltype(WaitsOf) FaultyWaitsOf asm("__wrap_" WAITS_OF);

namespace {

bool IsPlanted(std::string_view fault) {
  const char* const planted = std::getenv("PLANTED_FAULT");
  return planted != nullptr && planted == fault;
}

}  // namespace

// The last loop of backward leaves its last result 25% too large. Under Adam that moves no loss.
void FaultyFuseLoops(Program& program, const FusionOptions& options) {
  RealFuseLoops(program, options);
  for (auto op = program.ops.rbegin(); IsPlanted("fused") && op != program.ops.rend(); ++op) {
    if (op->def != &FusionDef(false) || op->role != Role::kBackward) continue;
    Loop loop = Loop::Of({program, *op});
    const auto first_write = std::ranges::find_if(loop.nodes, &LoopNode::writes);
    const auto factor = static_cast<int32_t>(first_write - loop.nodes.begin());
    const int32_t result = std::exchange(loop.nodes.back().operands[0], factor + 1);
    loop.nodes.insert(first_write,
                      {{.constant = 1.25F, .is_per_row = 1},
                       {LoopNode::Kind::kMultiply, {result, factor, LoopNode::kNone}}});
    op->attributes["nodes"] = FusionAttributes(loop, {}, 0, {}).at("nodes");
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
