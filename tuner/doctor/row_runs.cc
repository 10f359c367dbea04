#include "tuner/doctor/row_runs.h"

#include <cstdlib>
#include <optional>

#include "comm/join/join_groups.h"
#include "dataloader/batch_queue.h"
#include "ops/reader/read.h"
#include "runtime/executor.h"

namespace shakedown {
namespace {

constexpr StepState kState{.seed = 7, .step = 3};

// What a row's op needs beside tensors: a group of one rank, or a synthetic batch.
class RowResources {
 public:
  RowResources(const Program& program, const Backend& backend, const JoinedGroups* groups) {
    const OpView op(program, program.ops.back());
    if (op.Is(Trait::kCollective)) {
      if (groups == nullptr) groups = &(groups_ = JoinAlone(backend));
      resources_.Add(0, *groups->by_id.at(0));
    } else if (op.Is(Trait::kDataSource)) {
      DatasetSpec spec;
      for (const ValueId output : op.Operands("Out")) {
        spec.fields.push_back(
            {.name = program.name(output), .type = program.type(output), .high = 1});
      }
      resources_.Add(kReaderQueue, queue_.emplace(Dataset(spec, "", kState.seed), 1));
    }
  }

  const Resources& get() const { return resources_; }

 private:
  JoinedGroups groups_;
  std::optional<BatchQueue> queue_;
  Resources resources_;
};

// Memory full of NaN, so that a result which is never written cannot pass.
class PoisonedMemory {
 public:
  explicit PoisonedMemory(Device& device) : device_(device) {}

  std::byte* Allocate(int64_t bytes) {
    if (bytes == 0) return nullptr;
    std::byte* const data = blocks_.emplace_back(device_.Allocate(bytes)).get();
    device_.Write(data, std::vector(bytes, std::byte{0xFF}));
    return data;
  }

 private:
  Device& device_;
  std::vector<std::shared_ptr<std::byte>> blocks_;
};

}  // namespace

JoinedGroups JoinAlone(const Backend& backend) {
  // NCCL would listen on the network even for one rank.
  if (backend.transport) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  const ScratchFolder folder;
  FolderStore store(folder.path());
  return JoinGroups({{0, {0}}}, 0, 1, store, false, backend.transport);
}

Tensors RunApart(const FedProgram& row, const Backend& backend, const JoinedGroups* groups) {
  const Program& program = row.program;
  Device& device = *backend.device;
  const RowResources resources(program, backend, groups);
  PoisonedMemory memory(device);
  std::vector<std::byte*> addresses(program.values.size());
  const auto place = [&](ValueId value) {
    return addresses[value] = memory.Allocate(program.type(value).bytes());
  };
  for (size_t i = 0; i < program.feeds.size(); ++i) {
    device.Write(place(program.feeds[i]), row.feeds.at(i).bytes);
  }
  auto* const state = reinterpret_cast<StepState*>(memory.Allocate(sizeof(StepState)));
  device.Post(state, kState);

  for (const Task& task : BuildTasks(program)) {
    for (const ValueId value : Writes(task)) place(value);
    Launch launch;
    if (task.kind == Task::Kind::kView) {
      addresses[task.target] = addresses[task.source];
    } else if (task.kind == Task::Kind::kCopy) {
      launch = device.BindCopy(addresses[task.target], addresses[task.source],
                               program.type(task.source).bytes());
    } else {
      const OpView op(program, *task.op);
      const Kernel& kernel = backend.kernels.Choose(op);
      const auto scratch = [&](const auto& size) { return memory.Allocate(size ? size(op) : 0); };
      const Binding::Environment environment{addresses, scratch(kernel.workspace), state,
                                             &resources.get(), &device};
      launch = kernel.bind({op, environment, scratch(kernel.storage)});
    }
    if (launch) launch();
    if (Streams* streams = device.streams()) streams->Synchronize();
  }

  Tensors outputs;
  for (const ValueId output : program.outputs) {
    device.Read(outputs.emplace_back(program.type(output)).bytes, addresses[output]);
  }
  return outputs;
}

Tensors RunPlanned(const FedProgram& row, const Backend& backend, const JoinedGroups* groups) {
  const RowResources resources(row.program, backend, groups);
  const ExecutionPlan plan = PlanExecution({}, row.program, backend.kernels);
  Executor executor(plan, *backend.device, resources.get(), kState.seed);
  for (size_t i = 0; i < row.program.feeds.size(); ++i) {
    executor.main().Write(row.program.feeds[i], row.feeds.at(i));
  }
  executor.RunStep(kState.step);
  if (Streams* streams = backend.device->streams()) streams->Synchronize();
  Tensors outputs;
  for (const ValueId output : row.program.outputs) outputs.push_back(executor.main().Read(output));
  return outputs;
}

}  // namespace shakedown
