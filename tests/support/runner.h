#pragma once

#include <map>
#include <vector>

#include "graph/text_form.h"
#include "ops/op_table.h"
#include "runtime/cpu/cpu_device.h"
#include "runtime/executor.h"

namespace shakedown {

const OpRegistry& Ops();
const KernelRegistry& Kernels();
inline Program Parse(std::string_view text) { return ParseText(text, Ops()); }

inline HostTensor Floats(const Shape& shape, const std::vector<double>& numbers) {
  return Tensor({DType::kFloat32, shape}, numbers);
}

// Plans programs, has the independent checker accept the plan, and runs them in an arena that
// starts out full of NaN.
class Runner {
 public:
  struct Options {
    Program startup;
    const KernelRegistry* kernels = nullptr;
    bool in_place = true;
    uint64_t seed = 0;
    Resources resources;
    // In place of the CPU.
    Device* device = nullptr;
  };

  explicit Runner(Program main, Options options);
  explicit Runner(Program main) : Runner(std::move(main), Options{{}, nullptr, true, 0}) {}

  const ExecutionPlan& plan() const { return plan_; }
  Executor& executor() { return executor_; }

  void SetState(const std::string& name, const HostTensor& tensor);
  void Feed(const Tensors& feeds);
  // Runs the next step, and returns the program's outputs.
  Tensors Step(const Tensors& feeds = {});

 private:
  class PoisonedDevice : public CpuDevice {
    std::shared_ptr<std::byte> Allocate(int64_t bytes) override;
  };

  PoisonedDevice device_;
  Resources resources_;
  ExecutionPlan plan_;
  Executor executor_;
  int64_t step_ = 0;
};

// Runs body(rank, resources) on a thread for each rank, with all of them in the group of ring 0.
void OnRanks(int ranks, const std::function<void(int, const Resources&)>& body);

// Runs `body` with the kernels of each instruction set that this processor has.
void ForEachInstructionSet(
    const std::function<void(const std::string& name, const KernelRegistry&)>& body);

}  // namespace shakedown
