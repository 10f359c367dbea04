// Defines the interface between ops and the executor. A kernel declares its memory needs from the
// op's types alone, and is bound to addresses once, before step 0; its launch must not allocate. A
// registry chooses the first kernel added that supports an op.

#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op_view.h"
#include "runtime/device.h"
#include "runtime/footprint.h"
#include "runtime/resources.h"

namespace shakedown {

// An op with the addresses of its tensors.
class Binding : public OpView {
 public:
  struct Environment {
    // By value id; null for a value that holds no data.
    std::span<std::byte* const> addresses;
    // Shared by the kernels of the compute stream, so nothing in it survives a launch.
    std::byte* workspace = nullptr;
    const StepState* step_state = nullptr;
    const Resources* resources = nullptr;
    Device* device = nullptr;
    // Whether the launch runs in timed steps, so that it pays to search for the fastest algorithm.
    bool tunes = false;
    // Null where the phases of a step are not timed.
    PhaseClock* clock = nullptr;
  };

  Binding(const OpView& op, const Environment& environment, std::byte* storage = nullptr)
      : OpView(op), environment_(environment), storage_(storage) {}

  // Null for a slot that is left out.
  template <typename T = float>
  T* Data(std::string_view slot, int index = 0) const {
    return Has(slot) ? reinterpret_cast<T*>(environment_.addresses[Operand(slot, index)]) : nullptr;
  }
  template <typename T = float>
  T* Workspace() const {
    return reinterpret_cast<T*>(environment_.workspace);
  }
  const Environment& environment() const { return environment_; }
  std::byte* storage() const { return storage_; }
  const StepState* step_state() const { return environment_.step_state; }
  const Resources& resources() const { return *environment_.resources; }
  Device& device() const { return *environment_.device; }
  bool tunes() const { return environment_.tunes; }

  ByteRange Bytes(std::string_view slot, int index = 0) const {
    return {Data<std::byte>(slot, index), static_cast<size_t>(Type(slot, index).bytes())};
  }
  // The memory of the op's tensors.
  Footprint footprint() const;

 private:
  const Environment& environment_;
  std::byte* storage_;
};

// One launch that does the work of several ops.
struct Merged {
  // How many. Fewer than two means that there is no such launch.
  int ops = 0;
  Launch launch;
};

struct Kernel {
  // Does all that can be done before step 0. The launch may throw Error, but must not allocate.
  std::function<Launch(const Binding&)> bind;
  // Empty means every op that passes inference.
  std::function<bool(const OpView&)> supports;
  // Scratch bytes for one launch. Empty means none.
  std::function<int64_t(const OpView&)> workspace;

  // Of the fields below, only `stream` matters on a device without streams. Bytes that are this
  // op's alone, and last from binding to the end. Empty means none.
  std::function<int64_t(const OpView&)> storage;
  // Gets this kernel's op and those that follow it, and takes as many as one launch can do. It
  // must leave in memory what they would, within the first one's workspace.
  std::function<Merged(std::span<const Binding>)> merge;
  Stream stream = Stream::kCompute;
  // The launch has work to do on the host every time, so no graph can replace it.
  bool needs_host = false;
};

// A `supports` function: every floating-point tensor of the op is fp32.
bool AllFloat32(const OpView& op);
// A `supports` function: every floating-point tensor of the op is fp32, fp16 or bf16.
bool NoFloat64(const OpView& op);
// A `supports` function: C++ has a type for every tensor of the op.
bool AllNative(const OpView& op);
// A `supports` function: as AllNative, but fp16 and bf16 pass too.
bool AllNativeOrHalf(const OpView& op);

// The kernels of one kind of device.
class KernelRegistry {
 public:
  explicit KernelRegistry(std::string device_kind) : device_kind_(std::move(device_kind)) {}

  const std::string& device_kind() const { return device_kind_; }
  void Add(const std::string& op, Kernel kernel) { kernels_[op].push_back(std::move(kernel)); }
  Strings ops() const;
  // The first kernel added that supports the op, or null.
  const Kernel* Find(const OpView& op) const;
  // The same, or an UnimplementedError.
  const Kernel& Choose(const OpView& op) const;

 private:
  std::string device_kind_;
  std::map<std::string, std::vector<Kernel>, std::less<>> kernels_;
};

}  // namespace shakedown
