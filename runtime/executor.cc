#include "runtime/executor.h"

#include "runtime/random.h"

namespace shakedown {

BoundProgram::BoundProgram(const PlannedProgram& planned, std::byte* arena,
                           Binding::Environment environment)
    : planned_(planned), device_(*environment.device) {
  for (const int64_t offset : planned.memory.offsets) {
    addresses_.push_back(offset == kNoOffset ? nullptr : arena + offset);
  }
  environment.addresses = addresses_;
  for (size_t index = 0; index < planned.tasks.size(); ++index) {
    launches_.push_back(BindTask(index, environment));
  }
}

Launch BoundProgram::BindTask(size_t index, const Binding::Environment& environment) const {
  const Task& task = planned_.tasks[index];
  if (const Kernel* kernel = planned_.kernels[index]) {
    try {
      return kernel->bind(Binding({program(), *task.op}, environment));
    } catch (...) {
      throw CurrentError().In(Describe(program(), *task.op));
    }
  }
  const bool copies = task.kind == Task::Kind::kCopy || task.kind == Task::Kind::kWriteBack;
  if (!copies || addresses_[task.target] == addresses_[task.source]) return {};
  return device_.BindCopy(addresses_[task.target], addresses_[task.source],
                          program().type(task.source).bytes());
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
      for (Observer* observer : observers) observer->AfterOp(*this, *task.op);
    }
    index = task.kind == Task::Kind::kBranch && !Holds(task.source) ? task.join : index + 1;
  }
}

Executor::Executor(const ExecutionPlan& plan, Device& device, const Resources& resources,
                   uint64_t seed)
    : plan_(plan),
      device_(device),
      seed_(seed),
      arena_(device.Allocate(plan.memory.total)),
      startup_(plan.startup, arena_.get(), EnvironmentFor(resources)),
      main_(plan.main, arena_.get(), EnvironmentFor(resources)) {}

Binding::Environment Executor::EnvironmentFor(const Resources& resources) const {
  return {.workspace = arena_.get() + plan_.memory.total - plan_.memory.workspace,
          .step_state = reinterpret_cast<const StepState*>(arena_.get()),
          .resources = &resources,
          .device = &device_};
}

void Executor::Run(const BoundProgram& program, int64_t step,
                   std::span<Observer* const> observers) {
  const StepState state{seed_, step};
  device_.Write(arena_.get(), std::as_bytes(std::span(&state, 1)));
  program.Run(observers, *position_);
}

void Executor::RunStartup(std::span<Observer* const> observers) {
  Run(startup_, kStartupStep, observers);
}

void Executor::RunStep(int64_t step, std::span<Observer* const> observers) {
  Run(main_, step, observers);
}

const StateLayout::Place& Executor::PlaceOf(std::string_view variable) const {
  const auto found = plan_.layout.places.find(variable);
  if (found == plan_.layout.places.end()) {
    Fail(ErrorType::kNotFound, "the program has no persistable variable {}", variable);
  }
  return found->second;
}

HostTensor Executor::ReadState(std::string_view variable) const {
  const StateLayout::Place& place = PlaceOf(variable);
  HostTensor tensor(place.type);
  device_.Read(tensor.bytes, arena_.get() + place.offset);
  return tensor;
}

void Executor::WriteState(std::string_view variable, const TensorType& type,
                          std::span<const std::byte> data) {
  const StateLayout::Place& place = PlaceOf(variable);
  Require(place.type.Holds(type) && std::ssize(data) == type.bytes(),
          "variable {} is {} in the program, not {}", variable, ToString(place.type),
          ToString(type));
  device_.Write(arena_.get() + place.offset, data);
}

double Executor::ReadNumber(ValueId output) const {
  return VisitDType(plan_.main.program.type(output).dtype, [&](auto number) {
    device_.Read(std::as_writable_bytes(std::span(&number, 1)),
                 arena_.get() + plan_.main.memory.offsets[output]);
    return static_cast<double>(number);
  });
}

}  // namespace shakedown
