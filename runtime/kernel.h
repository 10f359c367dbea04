#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "graph/op_view.h"
#include "runtime/device.h"
#include "runtime/resources.h"

namespace shakedown {

// What changes from step to step. It lives in device memory, so that launches need no rebinding.
struct StepState {
  uint64_t seed = 0;
  int64_t step = 0;
};

// An op with the addresses of its tensors.
class Binding : public OpView {
 public:
  struct Environment {
    // By value id; null for a value that holds no data.
    std::span<std::byte* const> addresses;
    // Shared by all kernels, so nothing in it survives a launch.
    std::byte* workspace = nullptr;
    const StepState* step_state = nullptr;
    const Resources* resources = nullptr;
    Device* device = nullptr;
  };

  Binding(const OpView& op, const Environment& environment)
      : OpView(op), environment_(environment) {}

  // Null for a slot that is left out.
  template <typename T = float>
  T* Data(std::string_view slot, int index = 0) const {
    return Has(slot) ? reinterpret_cast<T*>(environment_.addresses[Operand(slot, index)]) : nullptr;
  }
  template <typename T = float>
  T* Workspace() const {
    return reinterpret_cast<T*>(environment_.workspace);
  }
  const StepState* step_state() const { return environment_.step_state; }
  const Resources& resources() const { return *environment_.resources; }
  Device& device() const { return *environment_.device; }

 private:
  const Environment& environment_;
};

struct Kernel {
  // Does all that can be done before step 0. The launch may throw Error, but must not allocate.
  std::function<Launch(const Binding&)> bind;
  // Empty means every op that passes inference.
  std::function<bool(const OpView&)> supports;
  // Scratch bytes for one launch. Empty means none.
  std::function<int64_t(const OpView&)> workspace;
};

// A `supports` function: every floating-point tensor of the op is fp32.
bool AllFloat32(const OpView& op);
// A `supports` function: C++ has a type for every tensor of the op.
bool AllNative(const OpView& op);

// The kernels of one kind of device.
class KernelRegistry {
 public:
  explicit KernelRegistry(std::string device_kind) : device_kind_(std::move(device_kind)) {}

  void Add(const std::string& op, Kernel kernel) { kernels_[op].push_back(std::move(kernel)); }
  // The first kernel added that supports the op.
  const Kernel& Choose(const OpView& op) const;

 private:
  std::string device_kind_;
  std::map<std::string, std::vector<Kernel>, std::less<>> kernels_;
};

}  // namespace shakedown
