#include "runtime/executor.h"

#include <cstring>

#include "graph/narrow_float.h"
#include "runtime/random.h"

namespace shakedown {

Executor::Executor(const ExecutionPlan& plan, Device& device, const Resources& resources,
                   uint64_t seed)
    : plan_(plan),
      device_(device),
      seed_(seed),
      arena_(device.Allocate(plan.memory.total)),
      startup_(plan.startup, arena_.get(), EnvironmentFor(resources, false)),
      main_(plan.main, arena_.get(), EnvironmentFor(resources, true)) {}

Binding::Environment Executor::EnvironmentFor(const Resources& resources, bool tunes) const {
  return {.workspace = arena_.get() + plan_.memory.total - plan_.memory.workspace,
          .step_state = reinterpret_cast<const StepState*>(arena_.get()),
          .resources = &resources,
          .device = &device_,
          .tunes = tunes};
}

void Executor::Run(const BoundProgram& program, int64_t step,
                   std::span<Observer* const> observers) {
  device_.Post(reinterpret_cast<StepState*>(arena_.get()), {seed_, step});
  program.Run(observers, *position_);
}

void Executor::RunStartup(std::span<Observer* const> observers) {
  Run(startup_, kStartupStep, observers);
  if (Streams* streams = device_.streams()) streams->Synchronize();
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

std::unique_ptr<StepMeter> Executor::Meter(ValueId output) {
  return device_.Meter(output == kNoValue ? ByteRange() : main_.Bytes(output));
}

double Executor::NumberIn(const StepMeter::Reading& reading, ValueId output) const {
  const auto read = [&](auto number) {
    std::memcpy(&number, reading.number.data(), sizeof(number));
    return number;
  };
  const DType dtype = plan_.main.program.type(output).dtype;
  if (IsNarrowFloat(dtype)) return Widen(read(uint16_t{}), dtype);
  return dtype == DType::kFloat32 ? read(float{}) : read(double{});
}

}  // namespace shakedown
