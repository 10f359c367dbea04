#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "graph/host_tensor.h"
#include "runtime/segments.h"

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
  // If the environment `tunes` and the device has streams, the program is also bound a second way,
  // for runs that nobody watches: with ops merged, on several streams, and captured.
  BoundProgram(const PlannedProgram& planned, std::byte* arena, Binding::Environment environment);

  const Program& program() const { return planned_.program; }
  ByteRange Bytes(ValueId value) const;
  // Valid only while the value is alive.
  HostTensor Read(ValueId value) const;
  void Write(ValueId value, const HostTensor& tensor);

  // Before each task that runs on the host, stores its index in `position`, from where another
  // process can see it. The device may still be at work when this returns.
  void Run(std::span<Observer* const> observers, std::atomic<int>& position) const;

 private:
  Binding BindingOf(size_t index, const Binding::Environment& environment) const;
  Launch BindTask(size_t index, const Binding::Environment& environment) const;
  void BindForStreams(const Binding::Environment& environment);
  // Returns, by task, whether a merged launch in `work` covers it.
  std::vector<bool> Merge(const Binding::Environment& environment,
                          std::vector<StreamWork>& work) const;
  Launch Described(size_t index, Launch launch) const;
  bool Holds(ValueId condition) const;
  void RunTasks(std::span<Observer* const> observers, std::atomic<int>& position) const;

  const PlannedProgram& planned_;
  Device& device_;
  std::byte* arena_;
  std::vector<std::byte*> addresses_;
  // By task; empty where nothing runs.
  std::vector<Launch> launches_;
  std::vector<Segment> segments_;
};

}  // namespace shakedown
