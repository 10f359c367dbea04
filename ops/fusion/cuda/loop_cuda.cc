#include <cstddef>

#include "ops/fusion/cuda/loop_source.h"
#include "ops/fusion/family.h"
#include "ops/random/stream.h"
#include "runtime/cuda/gpu.h"

namespace shakedown::cuda {

namespace {

// The generated source reads it as two words.
static_assert(offsetof(StepState, seed) == 0 && offsetof(StepState, step) == 8);

Launch BindLoop(const Binding& op) {
  const Loop loop = Loop::Of(op);
  LoopAddresses addresses{.workspace = op.Workspace(), .step_state = op.step_state()};
  for (const LoopNode& node : loop.nodes) {
    const auto [slot, position] = SlotOf(op, node);
    addresses.tensors.push_back(node.tensor == LoopNode::kNone ? nullptr : op.Data(slot, position));
  }
  if (op.def().random) {
    addresses.random_id = op.Int("random_id");
    addresses.first_draw = RandomStream(op).Global(0);
  }
  std::vector<Launch> launches;
  for (KernelSource& kernel : KernelsOf(loop, addresses))
    launches.push_back(BindRuntimeKernel(Gpu::Of(op), std::move(kernel)));
  return InSequence(std::move(launches));
}

}  // namespace

void AddLoop(KernelRegistry& kernels) {
  kernels.Add("fusion",
              {BindLoop, {}, [](const OpView& op) { return LoopWorkspace(Loop::Of(op)); }});
}

}  // namespace shakedown::cuda
