// Runs an execution plan on a device. The constructor allocates the arena and binds the startup and
// main programs, and running them allocates nothing after that. The plan, the device and the
// resources must outlive the executor.

#pragma once

#include <memory>

#include "runtime/bound_program.h"

namespace shakedown {

class Executor {
 public:
  // The phases of steps with no observer are timed from `first_timed_step` on, if that is given.
  Executor(const ExecutionPlan& plan, Device& device, const Resources& resources, uint64_t seed,
           std::optional<int64_t> first_timed_step = std::nullopt,
           const Instruments& instruments = {});

  void ReportPositionTo(std::atomic<int>& position) { position_ = &position; }

  void RunStartup(std::span<Observer* const> observers = {});
  // On a device with streams, this returns before the step has ended.
  void RunStep(int64_t step, std::span<Observer* const> observers = {});

  BoundProgram& main() { return main_; }
  // Where a persistable variable is in the device's memory.
  ByteRange StateBytes(std::string_view variable) const;
  HostTensor ReadState(std::string_view variable) const;
  void WriteState(std::string_view variable, const TensorType& type,
                  std::span<const std::byte> data);
  // A meter that times each step and reads `output`, which is a single float or kNoValue.
  std::unique_ptr<StepMeter> Meter(ValueId output);
  double NumberIn(const StepMeter::Reading& reading, ValueId output) const;
  PhaseClock ReadClock() const;

 private:
  PhaseClock* clock() const;
  Binding::Environment EnvironmentFor(const Resources& resources, bool tunes, bool timed) const;
  const StateLayout::Place& PlaceOf(std::string_view variable) const;
  void Run(const BoundProgram& program, int64_t step, std::span<Observer* const> observers);

  const ExecutionPlan& plan_;
  Device& device_;
  uint64_t seed_;
  std::shared_ptr<std::byte> arena_;
  std::shared_ptr<std::byte> host_arena_;
  Arenas arenas_;
  BoundProgram startup_;
  BoundProgram main_;
  std::atomic<int> own_position_ = 0;
  std::atomic<int>* position_ = &own_position_;
};

}  // namespace shakedown
