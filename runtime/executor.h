#pragma once

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "graph/host_tensor.h"
#include "runtime/execution_plan.h"

namespace shakedown {

class BoundProgram;

// Watches a run op by op. Values are read as they appear, so watching changes no memory plan.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void BeforeOp(const BoundProgram& /*program*/, const Op& /*op*/) {}
  virtual void AfterOp(const BoundProgram& program, const Op& op) = 0;
};

// A program whose launches are ready.
class BoundProgram {
 public:
  BoundProgram(const PlannedProgram& planned, std::byte* arena, Binding::Environment environment);

  const Program& program() const { return planned_.program; }
  // Valid only while the value is alive.
  HostTensor Read(ValueId value) const;
  void Write(ValueId value, const HostTensor& tensor);

  // Before each task, stores its index in `position`, from where another process can see it.
  void Run(std::span<Observer* const> observers, std::atomic<int>& position) const;

 private:
  Launch BindTask(size_t index, const Binding::Environment& environment) const;
  bool Holds(ValueId condition) const;

  const PlannedProgram& planned_;
  Device& device_;
  std::vector<std::byte*> addresses_;
  // By task; empty where nothing runs.
  std::vector<Launch> launches_;
};

// Allocates the arena and binds both programs. After that, running allocates nothing.
class Executor {
 public:
  // The arguments must outlive it.
  Executor(const ExecutionPlan& plan, Device& device, const Resources& resources, uint64_t seed);

  void ReportPositionTo(std::atomic<int>& position) { position_ = &position; }

  void RunStartup(std::span<Observer* const> observers = {});
  void RunStep(int64_t step, std::span<Observer* const> observers = {});

  BoundProgram& main() { return main_; }
  HostTensor ReadState(std::string_view variable) const;
  void WriteState(std::string_view variable, const TensorType& type,
                  std::span<const std::byte> data);
  // An output of the main program that is a single number. Allocates nothing.
  double ReadNumber(ValueId output) const;

 private:
  Binding::Environment EnvironmentFor(const Resources& resources) const;
  const StateLayout::Place& PlaceOf(std::string_view variable) const;
  void Run(const BoundProgram& program, int64_t step, std::span<Observer* const> observers);

  const ExecutionPlan& plan_;
  Device& device_;
  uint64_t seed_;
  std::shared_ptr<std::byte> arena_;
  BoundProgram startup_;
  BoundProgram main_;
  std::atomic<int> own_position_ = 0;
  std::atomic<int>* position_ = &own_position_;
};

}  // namespace shakedown
