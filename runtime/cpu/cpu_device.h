// Implements Device on the host's memory and threads. The device has no streams, so each of its
// launches has finished when it returns.

#pragma once

#include "runtime/device.h"

namespace shakedown {

class CpuDevice : public Device {
 public:
  // The host's memory is divided among `local_ranks` processes.
  explicit CpuDevice(int local_ranks = 1, Overlapping overlapping = Overlapping::kOff)
      : local_ranks_(local_ranks), overlapping_(overlapping) {}

  std::string Kind() const override { return "cpu"; }
  std::string Description() const override;
  int64_t FreeBytes() const override;
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override;
  void Write(std::byte* to, std::span<const std::byte> from) override;
  void Read(std::span<std::byte> to, const std::byte* from) override;
  void Post(StepState* to, const StepState& state) override { *to = state; }
  Launch BindZero(std::byte* to, int64_t bytes) override;
  Launch BindCopy(std::byte* to, const std::byte* from, int64_t bytes) override;
  Launch BindStridedCopy(const TensorType& type, const Region& to, const Region& from) override;
  std::unique_ptr<StepMeter> Meter(std::span<const std::byte> number) override;
  Launch BindLap(PhaseClock* clock, const StepState* state, Phase ended) override;
  Launch BindDigest(const DigestJob& job) override;
  Overlapping overlapping() const override { return overlapping_; }

 private:
  int local_ranks_;
  Overlapping overlapping_;
};

// Limits our kernels to AVX2 if ONEDNN_MAX_CPU_ISA limits oneDNN's. Call it before any kernel is
// chosen.
void FollowOneDnnsInstructionSet();

// memcpy on all threads; nothing if the two are the same.
void ParallelCopy(void* to, const void* from, int64_t bytes);
void ParallelZero(void* to, int64_t bytes);

}  // namespace shakedown
