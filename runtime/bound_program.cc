#include "runtime/bound_program.h"

namespace shakedown {

BoundProgram::BoundProgram(const PlannedProgram& planned, std::byte* arena,
                           Binding::Environment environment)
    : planned_(planned), device_(*environment.device), arena_(arena) {
  for (const int64_t offset : planned.memory.offsets) {
    addresses_.push_back(offset == kNoOffset ? nullptr : arena + offset);
  }
  environment.addresses = addresses_;
  if (environment.tunes && device_.streams() != nullptr) {
    BindForStreams(environment);
    return;
  }
  for (size_t index = 0; index < planned.tasks.size(); ++index) {
    launches_.push_back(BindTask(index, environment));
  }
}

Binding BoundProgram::BindingOf(size_t index, const Binding::Environment& environment) const {
  const int64_t storage = planned_.storage_offsets[index];
  return {{program(), *planned_.tasks[index].op},
          environment,
          storage == kNoOffset ? nullptr : arena_ + storage};
}

Launch BoundProgram::BindTask(size_t index, const Binding::Environment& environment) const {
  const Task& task = planned_.tasks[index];
  if (const Kernel* kernel = planned_.kernels[index]) {
    try {
      return kernel->bind(BindingOf(index, environment));
    } catch (...) {
      throw CurrentError().In(Describe(program(), *task.op));
    }
  }
  const bool copies = task.kind == Task::Kind::kCopy || task.kind == Task::Kind::kWriteBack;
  if (!copies || addresses_[task.target] == addresses_[task.source]) return {};
  return device_.BindCopy(addresses_[task.target], addresses_[task.source],
                          program().type(task.source).bytes());
}

void BoundProgram::BindForStreams(const Binding::Environment& environment) {
  std::vector<StreamWork> work(planned_.tasks.size());
  const std::vector<bool> merged = Merge(environment, work);
  Binding::Environment only_when_watched = environment;
  only_when_watched.tunes = false;

  for (size_t index = 0; index < work.size(); ++index) {
    const Task& task = planned_.tasks[index];
    Launch& launch =
        launches_.emplace_back(BindTask(index, merged[index] ? only_when_watched : environment));
    if (!launch || merged[index]) continue;
    if (const Kernel* kernel = planned_.kernels[index]) {
      work[index] = {kernel->stream, BindingOf(index, environment).footprint()};
      // Both ways of running must share the state that such a launch keeps on the host.
      launch = [shared = std::make_shared<Launch>(std::move(launch))] { (*shared)(); };
    } else {
      work[index].footprint = {{Bytes(task.source)}, {Bytes(task.target)}};
    }
    work[index].launch = Described(index, launch);
    // NCCL connects to its peers in a collective's first call, which must not be in a timed step.
    if (task.op != nullptr && task.op->def->collective) work[index].launch();
  }
  device_.streams()->Synchronize();
  segments_ = CaptureSegments(planned_, std::move(work), *device_.streams());
}

std::vector<bool> BoundProgram::Merge(const Binding::Environment& environment,
                                      std::vector<StreamWork>& work) const {
  std::vector<bool> merged(work.size());
  for (size_t next = 0; next < work.size(); ++next) {
    // A run of compute kernels with nothing between them but views, which launch nothing.
    std::vector<size_t> indices;
    std::vector<Binding> ops;
    for (; next < work.size(); ++next) {
      if (planned_.tasks[next].kind == Task::Kind::kView) continue;
      const Kernel* kernel = planned_.kernels[next];
      if (kernel == nullptr || kernel->stream != Stream::kCompute || kernel->needs_host) break;
      indices.push_back(next);
      ops.push_back(BindingOf(next, environment));
    }
    for (size_t first = 0; first < ops.size(); ++first) {
      const auto& merge = planned_.kernels[indices[first]]->merge;
      if (!merge || merged[indices[first]]) continue;
      Merged group = Within(Describe(program(), ops[first].op()),
                            [&] { return merge(std::span(ops).subspan(first)); });
      if (group.ops < 2) continue;
      StreamWork& whole = work[indices[first]];
      whole.launch = Described(indices[first], std::move(group.launch));
      for (size_t member = first; member < first + group.ops; ++member) {
        whole.footprint.Add(ops[member].footprint());
        merged[indices[member]] = true;
      }
    }
  }
  return merged;
}

Launch BoundProgram::Described(size_t index, Launch launch) const {
  const Op* op = planned_.tasks[index].op;
  if (op == nullptr) return launch;
  const std::string name = Describe(program(), *op);
  return device_.streams()->Named(name,
                                  [name, launch = std::move(launch)] { Within(name, launch); });
}

ByteRange BoundProgram::Bytes(ValueId value) const {
  return {addresses_[value], static_cast<size_t>(program().type(value).bytes())};
}

HostTensor BoundProgram::Read(ValueId value) const {
  HostTensor tensor(program().type(value));
  if (!tensor.bytes.empty()) device_.Read(tensor.bytes, addresses_[value]);
  return tensor;
}

void BoundProgram::Write(ValueId value, const HostTensor& tensor) {
  Require(tensor.type == program().type(value), "{} is {}, not {}", program().name(value),
          ToString(program().type(value)), ToString(tensor.type));
  device_.Write(addresses_[value], tensor.bytes);
}

bool BoundProgram::Holds(ValueId condition) const {
  std::byte flag{};
  device_.Read({&flag, 1}, addresses_[condition]);
  return flag != std::byte{0};
}

void BoundProgram::Run(std::span<Observer* const> observers, std::atomic<int>& position) const {
  if (segments_.empty() || !observers.empty()) return RunTasks(observers, position);
  for (size_t index = 0; index < segments_.size();) {
    const Segment& segment = segments_[index];
    position.store(segment.position, std::memory_order_relaxed);
    if (segment.launch) segment.launch();
    const bool skips = segment.condition != kNoValue && !Holds(segment.condition);
    index = skips ? segment.skip_to : index + 1;
  }
}

void BoundProgram::RunTasks(std::span<Observer* const> observers,
                            std::atomic<int>& position) const {
  Streams* const streams = device_.streams();
  if (streams != nullptr) streams->Synchronize();
  for (int index = 0; index < std::ssize(launches_);) {
    const Task& task = planned_.tasks[index];
    const bool watched = !observers.empty() && task.CompletesOp();
    position.store(index, std::memory_order_relaxed);
    if (watched) {
      for (Observer* observer : observers) observer->BeforeOp(*this, *task.op);
    }
    try {
      if (launches_[index]) launches_[index]();
    } catch (...) {
      throw task.op == nullptr ? CurrentError() : CurrentError().In(Describe(program(), *task.op));
    }
    if (watched) {
      if (streams != nullptr && launches_[index]) streams->Synchronize();
      for (Observer* observer : observers) observer->AfterOp(*this, *task.op);
    }
    index = task.kind == Task::Kind::kBranch && !Holds(task.source) ? task.join : index + 1;
  }
}

}  // namespace shakedown
