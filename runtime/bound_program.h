// Binds a planned program to arena addresses and launches, and runs it. Observers and probes read
// its values without changing the memory plan. The plan, the arenas and the device must outlive the
// BoundProgram.

#pragma once

#include <atomic>
#include <span>
#include <vector>

#include "graph/host_tensor.h"
#include "runtime/host_run.h"
#include "runtime/launch_timer.h"

namespace shakedown {

class BoundProgram;

// Watches a run op by op. Values are read as they appear, so watching changes no memory plan.
class Observer {
 public:
  virtual ~Observer() = default;
  virtual void BeforeOp(const BoundProgram& /*program*/, const Op& /*op*/) {}
  virtual void AfterOp(const BoundProgram& program, const Op& op) = 0;
};

// A launch that reads a value as soon as it has been computed, and writes nothing in the arena. It
// follows the value's producer on the producer's stream, so unlike an observer it leaves a step's
// fusion, overlap and capture as they are.
struct Probe {
  ValueId value = kNoValue;
  std::function<Launch(ByteRange)> bind;
};

// What watches the runs that have no observer.
struct Instruments {
  std::vector<Probe> probes;
  LaunchTimer* timer = nullptr;
};

struct Arenas {
  std::byte* device = nullptr;
  std::byte* host = nullptr;

  std::byte* At(int64_t offset) const {
    if (offset == kNoOffset) return nullptr;
    return offset < kHostOffset ? device + offset : host + (offset - kHostOffset);
  }
};

// A program whose launches are ready.
class BoundProgram {
 public:
  // If the environment `tunes`, the program is also bound a second way, for runs with no observer:
  // with launches fused, collectives overlapped and phases timed, and on a device with streams
  // captured.
  BoundProgram(const PlannedProgram& planned, Arenas arenas, Binding::Environment environment,
               const Instruments& instruments = {});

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
  Laps BindLaps(const Binding::Environment& environment) const;
  // With no launch.
  StreamWork WorkOf(size_t index, const Binding::Environment& environment) const;
  void BindProbes(std::span<const Probe> probes);
  // Appends each probe to the launch that does the work of its task.
  void AppendProbes(std::vector<StreamWork>& work, const std::vector<size_t>& launched_by) const;
  void BindForHost(const Binding::Environment& environment, LaunchTimer* timer);
  void BindForStreams(const Binding::Environment& environment, LaunchTimer* timer);
  // Returns, by task, the task whose launch in `work` does its work.
  std::vector<size_t> Merge(const Binding::Environment& environment,
                            std::vector<StreamWork>& work) const;
  // How many of these ops, which are those tasks, one launch may do without overwriting a value
  // that a probe has yet to read.
  size_t KeepingProbed(std::span<const Binding> ops, std::span<const size_t> tasks) const;
  Launch Described(size_t index, Launch launch) const;
  bool Holds(ValueId condition) const;
  void RunTasks(std::span<Observer* const> observers, std::atomic<int>& position) const;

  const PlannedProgram& planned_;
  Device& device_;
  Arenas arenas_;
  std::vector<std::byte*> addresses_;
  // By task; empty where nothing runs.
  std::vector<Launch> launches_;
  // By task: the probes that follow it, and what they read.
  std::vector<std::vector<Launch>> probes_;
  std::vector<Footprint> probed_;
  std::vector<Segment> segments_;
  std::unique_ptr<HostRun> host_run_;
};

}  // namespace shakedown
