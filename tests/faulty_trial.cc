// Linked into a copy of shakedown-trial, in place of three of its functions. The variable
// PLANTED_FAULT turns on a fault that exists only where ops are "fused" or "overlapped". Or it
// makes the CPU's op that writes the variable PLANTED_AT "slow" or "wrong", in each process whose
// command line has the text PLANTED_IN.

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <deque>
#include <fstream>
#include <string_view>
#include <thread>

#include "ops/fusion/fusion.h"
#include "ops/fusion/loop.h"
#include "runtime/execution_plan.h"
#include "runtime/stream_order.h"

namespace shakedown {

// The linker's --wrap gives these names their meaning.
decltype(FuseLoops) RealFuseLoops asm("__real_" FUSE_LOOPS);
decltype(FuseLoops) FaultyFuseLoops asm("__wrap_" FUSE_LOOPS);
decltype(WaitsOf) RealWaitsOf asm("__real_" WAITS_OF);
decltype(WaitsOf) FaultyWaitsOf asm("__wrap_" WAITS_OF);
decltype(PlanExecution) RealPlanExecution asm("__real_" PLAN_EXECUTION);
decltype(PlanExecution) FaultyPlanExecution asm("__wrap_" PLAN_EXECUTION);

namespace {

bool IsPlanted(std::string_view fault) {
  const char* const planted = std::getenv("PLANTED_FAULT");
  return planted != nullptr && planted == fault;
}

bool IsPlantedInThisProcess() {
  const char* const text = std::getenv("PLANTED_IN");
  std::string command_line;
  std::getline(std::ifstream("/proc/self/cmdline"), command_line);
  return text == nullptr || command_line.find(text) != std::string::npos;
}

Launch WithFault(const Launch& launch, std::span<float> result) {
  return [=, slow = IsPlanted("slow")] {
    launch();
    if (slow) return std::this_thread::sleep_for(std::chrono::milliseconds(100));
    for (float& element : result) element *= 1.01F;
  };
}

}  // namespace

ExecutionPlan FaultyPlanExecution(Program startup, Program main, const KernelRegistry& kernels,
                                  bool in_place) {
  static std::deque<Kernel> faulty;
  ExecutionPlan plan = RealPlanExecution(std::move(startup), std::move(main), kernels, in_place);
  const char* const variable = std::getenv("PLANTED_AT");
  if (variable == nullptr || !IsPlantedInThisProcess()) return plan;
  const Program& program = plan.main.program;
  for (size_t task = 0; task < plan.main.tasks.size(); ++task) {
    const Kernel*& kernel = plan.main.kernels[task];
    for (const ValueId value : Writes(plan.main.tasks[task])) {
      if (kernel == nullptr || program.name(value) != variable) continue;
      faulty.emplace_back(*kernel).bind = [value, bind = kernel->bind](const Binding& op) {
        return WithFault(bind(op), {reinterpret_cast<float*>(op.environment().addresses[value]),
                                    static_cast<size_t>(op.program().type(value).elements())});
      };
      kernel = &faulty.back();
    }
  }
  return plan;
}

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
