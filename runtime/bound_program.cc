#include "runtime/bound_program.h"

#include <numeric>

#include "runtime/launch_fusion.h"

namespace shakedown {
namespace {

std::vector<size_t> EachByItself(size_t tasks) {
  std::vector<size_t> launched_by(tasks);
  std::iota(launched_by.begin(), launched_by.end(), 0);
  return launched_by;
}

}  // namespace

BoundProgram::BoundProgram(const PlannedProgram& planned, Arenas arenas,
                           Binding::Environment environment, const Instruments& instruments)
    : planned_(planned), device_(*environment.device), arenas_(arenas) {
  for (const int64_t offset : planned.memory.offsets) addresses_.push_back(arenas.At(offset));
  environment.addresses = addresses_;
  BindProbes(instruments.probes);
  if (environment.tunes && device_.streams() != nullptr) {
    BindForStreams(environment, instruments.timer);
    return;
  }
  for (size_t index = 0; index < planned.tasks.size(); ++index) {
    launches_.push_back(BindTask(index, environment));
  }
  if (environment.tunes) BindForHost(environment, instruments.timer);
}

Binding BoundProgram::BindingOf(size_t index, const Binding::Environment& environment) const {
  return {{program(), *planned_.tasks[index].op},
          environment,
          arenas_.At(planned_.storage_offsets[index])};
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

Laps BoundProgram::BindLaps(const Binding::Environment& environment) const {
  Laps laps;
  for (size_t phase = 0; phase < laps.by_phase.size() && environment.clock != nullptr; ++phase) {
    laps.by_phase[phase] =
        device_.BindLap(environment.clock, environment.step_state, static_cast<Phase>(phase));
  }
  return laps;
}

StreamWork BoundProgram::WorkOf(size_t index, const Binding::Environment& environment) const {
  const Task& task = planned_.tasks[index];
  StreamWork work{.phase = task.op == nullptr ? Phase::kOptimizer : PhaseOf(task.op->role)};
  if (const Kernel* kernel = planned_.kernels[index]) {
    work.stream = kernel->stream;
    work.footprint = BindingOf(index, environment).footprint();
  } else {
    work.footprint = {{Bytes(task.source)}, {Bytes(task.target)}};
  }
  return work;
}

void BoundProgram::BindProbes(std::span<const Probe> probes) {
  probes_.resize(planned_.tasks.size());
  probed_.resize(planned_.tasks.size());
  if (probes.empty()) return;
  // A view's bytes are complete when those of its source are.
  std::vector<int> producers(program().values.size(), -1);
  for (int index = 0; index < std::ssize(planned_.tasks); ++index) {
    const Task& task = planned_.tasks[index];
    if (!task.CompletesOp()) continue;
    const bool shares = task.op->def->view && producers[task.source] >= 0 &&
                        addresses_[task.source] == addresses_[task.target];
    for (const ValueId output : Flatten(task.op->outputs))
      producers[output] = shares ? producers[task.source] : index;
  }
  for (const Probe& probe : probes) {
    const int task = producers.at(probe.value);
    probes_.at(task).push_back(probe.bind(Bytes(probe.value)));
    probed_[task].reads.push_back(Bytes(probe.value));
  }
}

void BoundProgram::AppendProbes(std::vector<StreamWork>& work,
                                const std::vector<size_t>& launched_by) const {
  for (size_t index = 0; index < work.size(); ++index) {
    if (probes_[index].empty()) continue;
    StreamWork& producer = work[launched_by[index]];
    std::vector<Launch> launches = probes_[index];
    if (producer.launch) launches.insert(launches.begin(), std::move(producer.launch));
    producer.launch = InSequence(std::move(launches));
    producer.footprint.Add(probed_[index]);
  }
}

void BoundProgram::BindForHost(const Binding::Environment& environment, LaunchTimer* timer) {
  std::vector<StreamWork> work(launches_.size());
  for (size_t index = 0; index < work.size(); ++index) {
    if (!launches_[index]) continue;
    work[index] = WorkOf(index, environment);
    work[index].launch = std::cref(launches_[index]);
  }
  std::vector<size_t> launched_by = EachByItself(work.size());
  if (planned_.fuses) FuseLaunches(planned_.tasks, launches_, probed_, work, launched_by);
  if (timer != nullptr) timer->Instrument(work, launched_by);
  AppendProbes(work, launched_by);
  host_run_ = std::make_unique<HostRun>(planned_, std::move(work), BindLaps(environment),
                                        device_.overlapping(),
                                        [this](ValueId condition) { return Holds(condition); });
}

void BoundProgram::BindForStreams(const Binding::Environment& environment, LaunchTimer* timer) {
  std::vector<StreamWork> work(planned_.tasks.size());
  const std::vector<size_t> launched_by = Merge(environment, work);
  std::map<int64_t, int> turns_of_groups;
  Binding::Environment only_when_watched = environment;
  only_when_watched.tunes = false;

  for (size_t index = 0; index < work.size(); ++index) {
    const Task& task = planned_.tasks[index];
    const bool merged = launched_by[index] != index || work[index].launch;
    Launch& launch =
        launches_.emplace_back(BindTask(index, merged ? only_when_watched : environment));
    if (!launch || merged) continue;
    work[index] = WorkOf(index, environment);
    // Both ways of running must share the state that a launch keeps on the host.
    launch = [shared = std::make_shared<Launch>(std::move(launch))] { (*shared)(); };
    work[index].launch = Described(index, launch);
    if (task.op == nullptr || !task.op->Is(Trait::kCollective)) continue;
    const int64_t group = OpView(program(), *task.op).Int("ring_id");
    const int turn = turns_of_groups.try_emplace(group, turns_of_groups.size()).first->second;
    work[index].stream = static_cast<Stream>(static_cast<int>(Stream::kCommunication) +
                                             turn % kCommunicationStreams);
    // NCCL connects to its peers in a collective's first call, which must not be in a timed step.
    work[index].launch();
  }
  if (timer != nullptr) timer->Instrument(work, launched_by);
  AppendProbes(work, launched_by);
  device_.streams()->Synchronize();
  segments_ = CaptureSegments(planned_, std::move(work), *device_.streams(), BindLaps(environment));
}

size_t BoundProgram::KeepingProbed(std::span<const Binding> ops,
                                   std::span<const size_t> tasks) const {
  Footprint probed;
  for (size_t i = 0; i < ops.size(); ++i) {
    if (!probed.reads.empty() && probed.ConflictsWith(ops[i].footprint())) return i;
    probed.Add(probed_[tasks[i]]);
  }
  return ops.size();
}

std::vector<size_t> BoundProgram::Merge(const Binding::Environment& environment,
                                        std::vector<StreamWork>& work) const {
  std::vector<size_t> launched_by = EachByItself(work.size());
  for (size_t next = 0; planned_.fuses && next < work.size(); ++next) {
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
      if (!merge || launched_by[indices[first]] != indices[first]) continue;
      const auto merge_up_to = [&](size_t count) {
        return Within(Describe(program(), ops[first].op()),
                      [&] { return merge(std::span(ops).subspan(first, count)); });
      };
      Merged group = merge_up_to(ops.size() - first);
      const size_t allowed = KeepingProbed(std::span(ops).subspan(first, group.ops),
                                           std::span(indices).subspan(first));
      if (std::cmp_less(allowed, group.ops)) group = merge_up_to(allowed);
      if (group.ops < 2) continue;
      StreamWork& whole = work[indices[first]];
      whole.phase = PhaseOf(ops[first].op().role);
      whole.launch = Described(indices[first], std::move(group.launch));
      for (size_t member = first; member < first + group.ops; ++member) {
        whole.footprint.Add(ops[member].footprint());
        launched_by[indices[member]] = indices[first];
      }
    }
  }
  return launched_by;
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
  if (host_run_ && observers.empty()) return host_run_->Run(position);
  if (segments_.empty() || !observers.empty()) return RunTasks(observers, position);
  for (size_t index = 0, furthest = 0; index < segments_.size();) {
    const Segment& segment = segments_[index];
    // Going round a loop again is no progress, so one that never ends times out.
    furthest = std::max(furthest, index);
    if (index == furthest) position.store(segment.position, std::memory_order_relaxed);
    if (segment.launch) segment.launch();
    const bool jumps = segment.condition != kNoValue && Holds(segment.condition) == segment.repeats;
    index = jumps ? segment.skip_to : index + 1;
  }
}

void BoundProgram::RunTasks(std::span<Observer* const> observers,
                            std::atomic<int>& position) const {
  Streams* const streams = device_.streams();
  if (streams != nullptr) streams->Synchronize();
  for (int index = 0, furthest = 0; index < std::ssize(launches_);) {
    const Task& task = planned_.tasks[index];
    const bool watched = !observers.empty() && task.CompletesOp();
    furthest = std::max(furthest, index);
    position.store(furthest, std::memory_order_relaxed);
    if (watched) {
      for (Observer* observer : observers) observer->BeforeOp(*this, *task.op);
    }
    try {
      if (launches_[index]) launches_[index]();
      for (const Launch& probe : probes_[index]) probe();
    } catch (...) {
      throw task.op == nullptr ? CurrentError() : CurrentError().In(Describe(program(), *task.op));
    }
    if (watched) {
      if (streams != nullptr && launches_[index]) streams->Synchronize();
      for (Observer* observer : observers) observer->AfterOp(*this, *task.op);
    }
    index = task.Next(index, [this](ValueId condition) { return Holds(condition); });
  }
}

}  // namespace shakedown
