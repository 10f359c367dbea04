// Defines what the executor needs of a device: memory, copies, timing and, optionally, streams.
// Work is bound to a Launch once, before step 0. On a device with streams, a launch may return
// before its work is done.

#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "runtime/phases.h"
#include "runtime/region.h"

namespace shakedown {

// One piece of a step's work, with every address and size already bound.
using Launch = std::function<void()>;

inline Launch InSequence(std::vector<Launch> launches) {
  return [launches = std::move(launches)] {
    for (const Launch& launch : launches) launch();
  };
}

// Every tensor starts at a multiple of this, which is what cuBLASLt assumes.
constexpr int64_t kArenaAlignment = 256;

// What changes from step to step. It lives in device memory, so that launches need no rebinding.
struct StepState {
  uint64_t seed = 0;
  int64_t step = 0;
};

// There are several streams from kCommunication on. Process groups take them in turn, so that
// tensor-parallel, pipeline and gradient traffic do not queue behind each other.
enum class Stream : int { kCompute, kCopy, kCommunication };
constexpr int kCommunicationStreams = 6;
constexpr int kStreamCount = static_cast<int>(Stream::kCommunication) + kCommunicationStreams;

// The queues of a device whose launches return before their work is done. Work on one stream runs
// in order, and only events order it against another's.
class Streams {
 public:
  virtual ~Streams() = default;

  // Later launches, records and waits go to this stream. At first it is kCompute.
  virtual void Select(Stream stream) = 0;
  virtual int NewEvent() = 0;
  virtual void Record(int event) = 0;
  virtual void Await(int event) = 0;
  // Waits for kCompute, and throws what a kernel has reported.
  virtual void Synchronize() = 0;

  // A launch that gives the device all that `work` gives it, at once. `work` starts and ends on
  // kCompute, having joined the other streams to it, and its host code may never run again.
  virtual Launch Capture(Launch work) = 0;
  // The same launch, under a name that profilers show.
  virtual Launch Named(std::string name, Launch launch) = 0;
};

// When a device without streams runs its collectives.
enum class Overlapping {
  kOff,   // in program order, on the calling thread
  kOn,    // on a background thread, starting at their place in program order
  kLate,  // only once their bytes are needed, which tests that nothing relies on it being sooner
};

// Times steps and reads one number that each leaves behind, without holding the device up.
class StepMeter {
 public:
  struct Reading {
    double seconds = 0;
    std::array<std::byte, 8> number{};
  };

  virtual ~StepMeter() = default;

  // How many steps may have ended without being taken.
  virtual int depth() const = 0;
  // Call these two around a step's launches.
  virtual void Begin() = 0;
  virtual void End() = 0;
  // Waits for the oldest step, and throws what its kernels reported.
  virtual Reading Take() = 0;
};

// An op that did not get its vendor library's kernel, and runs a slower one of ours.
struct Fallback {
  std::string op;
  // "cuBLASLt" or "cuDNN".
  std::string library;
  std::string reason;
  // Whether the library is not meant to take such an op, as opposed to having refused it.
  bool expected = false;

  bool operator==(const Fallback&) const = default;
};

struct DigestJob;

class Device {
 public:
  virtual ~Device() = default;

  // "cpu" or "cuda".
  virtual std::string Kind() const = 0;
  // The hardware, for people.
  virtual std::string Description() const = 0;
  // How much this rank can allocate.
  virtual int64_t FreeBytes() const = 0;
  // Device memory that is in use but did not come from Allocate: the driver's and the libraries'.
  virtual int64_t OverheadBytes() const { return 0; }
  // Of the kernels that have been bound so far.
  virtual std::vector<Fallback> Fallbacks() const { return {}; }
  // Resident memory, aligned to kArenaAlignment. It must not outlive the device.
  virtual std::shared_ptr<std::byte> Allocate(int64_t bytes) = 0;
  // Host memory that the device's kernels can reach.
  virtual std::shared_ptr<std::byte> AllocateOnHost(int64_t bytes) { return Allocate(bytes); }

  // These two wait for earlier launches.
  virtual void Write(std::byte* to, std::span<const std::byte> from) = 0;
  virtual void Read(std::span<std::byte> to, const std::byte* from) = 0;
  // This write is ordered after earlier launches, but does not wait for them.
  virtual void Post(StepState* to, const StepState& state) = 0;

  virtual Launch BindZero(std::byte* to, int64_t bytes) = 0;
  virtual Launch BindCopy(std::byte* to, const std::byte* from, int64_t bytes) = 0;
  // Copies a region of the given type to another.
  virtual Launch BindStridedCopy(const TensorType& type, const Region& to, const Region& from) = 0;
  // The launch records a lap of the clock, in order with the other launches.
  virtual Launch BindLap(PhaseClock* clock, const StepState* state, Phase ended) = 0;
  // See runtime/digest.h.
  virtual Launch BindDigest(const DigestJob& job) = 0;

  // `number` is in device memory. It has at most 8 bytes, and may have none.
  virtual std::unique_ptr<StepMeter> Meter(std::span<const std::byte> number) = 0;
  // Null where a launch has finished when it returns.
  virtual Streams* streams() { return nullptr; }
  virtual Overlapping overlapping() const { return Overlapping::kOff; }
};

}  // namespace shakedown
