#include "tests/support/runner.h"

#include <hwy/targets.h>

#include <cstring>
#include <future>

#include "comm/group_map.h"
#include "comm/join/join_groups.h"
#include "ops/registries.h"
#include "runtime/parallel.h"
#include "tests/support/plan_checker.h"

namespace shakedown {

const OpRegistry& Ops() {
  static const OpRegistry ops = AllOps();
  return ops;
}

const KernelRegistry& Kernels() {
  static const KernelRegistry kernels = CpuKernels();
  return kernels;
}

std::shared_ptr<std::byte> Runner::PoisonedDevice::Allocate(int64_t bytes) {
  // From the heap, where AddressSanitizer guards both ends.
  std::shared_ptr<std::byte> arena(
      static_cast<std::byte*>(std::aligned_alloc(kArenaAlignment, bytes)), std::free);
  std::memset(arena.get(), 0xFF, bytes);
  return arena;
}

Runner::Runner(Program main, Options options)
    : resources_(std::move(options.resources)),
      plan_(PlanExecution(std::move(options.startup), std::move(main),
                          options.kernels != nullptr ? *options.kernels : Kernels(),
                          options.in_place)),
      executor_(plan_, options.device != nullptr ? *options.device : device_, resources_,
                options.seed) {
  const std::string fault = FaultInPlan(plan_);
  if (!fault.empty()) throw std::logic_error("the memory plan is wrong: " + fault);
  executor_.RunStartup();
}

void Runner::SetState(const std::string& name, const HostTensor& tensor) {
  executor_.WriteState(name, tensor.type, tensor.bytes);
}

void Runner::Feed(const Tensors& feeds) {
  const Values& wanted = plan_.main.program.feeds;
  for (size_t i = 0; i < wanted.size(); ++i) executor_.main().Write(wanted[i], feeds.at(i));
}

Tensors Runner::Step(const Tensors& feeds) {
  Feed(feeds);
  executor_.RunStep(step_++);
  Tensors outputs;
  for (const ValueId output : plan_.main.program.outputs)
    outputs.push_back(executor_.main().Read(output));
  return outputs;
}

void OnRanks(int ranks, const std::function<void(int, const Resources&)>& body) {
  const ScratchFolder folder;
  GroupMap groups;
  for (int rank = 0; rank < ranks; ++rank) groups[0].push_back(rank);
  std::vector<std::future<void>> threads(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    threads[rank] = std::async(std::launch::async, [&, rank] {
      SetThreadCount(1);
      FolderStore store(folder.path());
      const JoinedGroups joined = JoinGroups(groups, rank, ranks, store, false);
      Resources resources;
      resources.Add(0, *joined.by_id.at(0));
      body(rank, resources);
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

void ForEachInstructionSet(
    const std::function<void(const std::string& name, const KernelRegistry&)>& body) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    hwy::SetSupportedTargetsForTest(target);
    body(hwy::TargetName(target), CpuKernels());
  }
  hwy::SetSupportedTargetsForTest(0);
}

}  // namespace shakedown
