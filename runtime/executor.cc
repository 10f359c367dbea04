#include "runtime/executor.h"

#include <cstring>

#include "graph/half_float.h"
#include "runtime/random.h"

namespace shakedown {

namespace {

// A kernel may read the seed while it is bound.
std::shared_ptr<std::byte> SeededArena(Device& device, int64_t bytes, uint64_t seed) {
  std::shared_ptr<std::byte> arena = device.Allocate(bytes);
  const StepState state{seed, kStartupStep};
  device.Write(arena.get(), std::as_bytes(std::span(&state, 1)));
  return arena;
}

}  // namespace

Executor::Executor(const ExecutionPlan& plan, Device& device, const Resources& resources,
                   uint64_t seed, std::optional<int64_t> first_timed_step,
                   const Instruments& instruments)
    : plan_(plan),
      device_(device),
      seed_(seed),
      arena_(SeededArena(device, plan.memory.total, seed)),
      host_arena_(plan.memory.on_host > 0 ? device.AllocateOnHost(plan.memory.on_host) : nullptr),
      arenas_{arena_.get(), host_arena_.get()},
      startup_(plan.startup, arenas_, EnvironmentFor(resources, false, false)),
      main_(plan.main, arenas_, EnvironmentFor(resources, true, first_timed_step.has_value()),
            instruments) {
  const PhaseClock zero{.first_step = first_timed_step.value_or(0)};
  device.Write(reinterpret_cast<std::byte*>(clock()), std::as_bytes(std::span(&zero, 1)));
}

PhaseClock* Executor::clock() const {
  static_assert(sizeof(StepState) + sizeof(PhaseClock) <= kArenaAlignment);
  return reinterpret_cast<PhaseClock*>(arena_.get() + sizeof(StepState));
}

PhaseClock Executor::ReadClock() const {
  PhaseClock read;
  device_.Read(std::as_writable_bytes(std::span(&read, 1)), reinterpret_cast<std::byte*>(clock()));
  return read;
}

Binding::Environment Executor::EnvironmentFor(const Resources& resources, bool tunes,
                                              bool timed) const {
  return {.workspace = arena_.get() + plan_.memory.total - plan_.memory.workspace,
          .step_state = reinterpret_cast<const StepState*>(arena_.get()),
          .resources = &resources,
          .device = &device_,
          .tunes = tunes,
          .clock = timed ? clock() : nullptr};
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

ByteRange Executor::StateBytes(std::string_view variable) const {
  const StateLayout::Place& place = PlaceOf(variable);
  return {arenas_.At(place.offset), static_cast<size_t>(place.type.bytes())};
}

HostTensor Executor::ReadState(std::string_view variable) const {
  const StateLayout::Place& place = PlaceOf(variable);
  HostTensor tensor(place.type);
  device_.Read(tensor.bytes, arenas_.At(place.offset));
  return tensor;
}

void Executor::WriteState(std::string_view variable, const TensorType& type,
                          std::span<const std::byte> data) {
  const StateLayout::Place& place = PlaceOf(variable);
  Require(place.type.Holds(type) && std::ssize(data) == type.bytes(),
          "variable {} is {} in the program, not {}", variable, ToString(place.type),
          ToString(type));
  device_.Write(arenas_.At(place.offset), data);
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
  if (IsHalfPrecision(dtype)) return ToFloat(read(uint16_t{}), dtype);
  return dtype == DType::kFloat32 ? read(float{}) : read(double{});
}

}  // namespace shakedown
