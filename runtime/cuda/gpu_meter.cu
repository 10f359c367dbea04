#include "runtime/cuda/gpu_meter.h"

#include <chrono>

#include "runtime/cuda/launch.cuh"

namespace shakedown::cuda {
namespace {

// What the host learns of a step.
struct Receipt {
  std::array<std::byte, 8> number;
  Fault fault;
};

// One launch that writes to pinned memory costs less than two copies.
struct WriteReceipt {
  static constexpr int kThreads = 1;
  const std::byte* number;
  int bytes;
  const Fault* fault;
  Receipt* receipt;

  __device__ void operator()() const {
    for (int i = 0; i < bytes; ++i) receipt->number[i] = number[i];
    receipt->fault = *fault;
  }
};

struct WriteStepState {
  static constexpr int kThreads = 1;
  StepState* to;
  StepState state;

  __device__ void operator()() const { *to = state; }
};

// Events cannot add up their own times, and a step has one wait for each collective.
struct WriteLap {
  static constexpr int kThreads = 1;
  PhaseClock* clock;
  const StepState* state;
  Phase ended;

  __device__ void operator()() const {
    int64_t now = 0;
#ifdef __CUDACC__
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
#else
    now = std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
#endif
    clock->Lap(ended, state->step, now);
  }
};

class GpuMeter : public StepMeter {
 public:
  GpuMeter(Gpu& gpu, std::span<const std::byte> number)
      : gpu_(gpu),
        receipts_(reinterpret_cast<Receipt*>(gpu.AllocatePinned(kDepth * sizeof(Receipt)))) {
    for (Event& event : ends_) event = MakeEvent(true);
    for (int i = 0; i < kDepth; ++i) {
      receipts_[i] = {};
      writers_[i] = BindBlocks(
          gpu,
          WriteReceipt{number.data(), static_cast<int>(number.size()), gpu.fault(), receipts_ + i},
          1);
    }
  }

  int depth() const override { return kDepth; }

  void Begin() override {
    if (ended_ == 0) RecordEnd(-1);
  }

  void End() override {
    writers_[ended_ % kDepth]();
    RecordEnd(ended_++);
  }

  Reading Take() override {
    const int64_t step = taken_++;
    gpu_.WaitFor(EndOf(step));
    const Receipt& receipt = receipts_[step % kDepth];
    gpu_.ThrowIfSet(receipt.fault);
    return {SecondsBetween(EndOf(step - 1), EndOf(step)), receipt.number};
  }

 private:
  static constexpr int kDepth = 3;

  const Event& EndOf(int64_t step) const { return ends_[(step + 1) % (kDepth + 1)]; }
  void RecordEnd(int64_t step) const {
    Check(cudaEventRecord(EndOf(step).get(), gpu_.stream()), "recording an event");
  }

  Gpu& gpu_;
  Receipt* receipts_;
  std::array<Launch, kDepth> writers_;
  std::array<Event, kDepth + 1> ends_;
  int64_t ended_ = 0;
  int64_t taken_ = 0;
};

}  // namespace

std::unique_ptr<StepMeter> MakeGpuMeter(Gpu& gpu, std::span<const std::byte> number) {
  return std::make_unique<GpuMeter>(gpu, number);
}

Launch Gpu::BindLap(PhaseClock* clock, const StepState* state, Phase ended) {
  return BindBlocks(*this, WriteLap{clock, state, ended}, 1);
}

// The state travels as a kernel's argument, which is copied at the call. So there is no buffer for
// the host to keep unchanged until the GPU gets there.
void Gpu::Post(StepState* to, const StepState& state) {
  LaunchBlocks(*this, WriteStepState{to, state}, 1);
}

}  // namespace shakedown::cuda
