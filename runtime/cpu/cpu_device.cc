#include "runtime/cpu/cpu_device.h"

#include <hwy/targets.h>
#include <sys/mman.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <mutex>

#include "base/files.h"
#include "base/strings.h"
#include "graph/tensor_type.h"
#include "runtime/host_limits.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

constexpr int64_t kPageBytes = 4096;
constexpr int64_t kHugePageBytes = 2 << 20;

class HostMeter : public StepMeter {
 public:
  explicit HostMeter(std::span<const std::byte> number) : number_(number) {}

  int depth() const override { return 1; }
  void Begin() override { start_ = Clock::now(); }
  void End() override {
    reading_.seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    std::ranges::copy(number_, reading_.number.begin());
  }
  Reading Take() override { return reading_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::span<const std::byte> number_;
  Clock::time_point start_;
  Reading reading_;
};

}  // namespace

std::string CpuDevice::Description() const {
  const int64_t targets = hwy::SupportedTargets() & HWY_TARGETS;
  // In Highway 1.0, that call points the dispatch at all of the processor's targets again, even
  // those that are disabled.
  hwy::GetChosenTarget().Update(targets);
  return fmt::format("{} ({}, {} cores)", ProcField("/proc/cpuinfo", "model name"),
                     hwy::TargetName(targets & -targets), AvailableCores());
}

int64_t CpuDevice::FreeBytes() const { return FreeHostBytes(local_ranks_); }

std::shared_ptr<std::byte> CpuDevice::Allocate(int64_t bytes) {
  const auto mapping = std::make_shared<Mapping>(bytes + kHugePageBytes, PROT_READ | PROT_WRITE,
                                                 MAP_PRIVATE | MAP_ANONYMOUS, -1,
                                                 "an arena of " + FormatBytes(bytes));
  const auto address = reinterpret_cast<int64_t>(mapping->data());
  std::byte* const start = mapping->data() + (RoundUp(address, kHugePageBytes) - address);
  // Only a hint: without huge pages the arena works all the same.
  madvise(start, bytes / kHugePageBytes * kHugePageBytes, MADV_HUGEPAGE);
  // Take the page faults now instead of in step 0.
  ParallelFor(CeilDiv(bytes, kPageBytes), kHugePageBytes / kPageBytes,
              [&](int64_t begin, int64_t end) {
                for (int64_t page = begin; page < end; ++page)
                  start[page * kPageBytes] = std::byte{0};
              });
  return {mapping, start};
}

void CpuDevice::Write(std::byte* to, std::span<const std::byte> from) {
  ParallelCopy(to, from.data(), std::ssize(from));
}

void CpuDevice::Read(std::span<std::byte> to, const std::byte* from) {
  ParallelCopy(to.data(), from, std::ssize(to));
}

std::unique_ptr<StepMeter> CpuDevice::Meter(std::span<const std::byte> number) {
  return std::make_unique<HostMeter>(number);
}

Launch CpuDevice::BindLap(PhaseClock* clock, const StepState* state, Phase ended) {
  return [=] {
    const std::chrono::nanoseconds now = std::chrono::steady_clock::now().time_since_epoch();
    clock->Lap(ended, state->step, now.count());
  };
}

Launch CpuDevice::BindZero(std::byte* to, int64_t bytes) {
  return [=] { ParallelZero(to, bytes); };
}

Launch CpuDevice::BindCopy(std::byte* to, const std::byte* from, int64_t bytes) {
  return [=] { ParallelCopy(to, from, bytes); };
}

void FollowOneDnnsInstructionSet() {
  static std::once_flag once;
  std::call_once(once, [] {
    const char* const most = std::getenv("ONEDNN_MAX_CPU_ISA");
    if (most != nullptr && std::string_view(most) == "AVX2") hwy::DisableTargets(HWY_AVX2 - 1);
  });
}

void ParallelCopy(void* to, const void* from, int64_t bytes) {
  if (to == from) return;
  ParallelFor(bytes, kParallelGrain * sizeof(float), [&](int64_t begin, int64_t end) {
    std::memcpy(static_cast<char*>(to) + begin, static_cast<const char*>(from) + begin,
                end - begin);
  });
}

void ParallelZero(void* to, int64_t bytes) {
  ParallelFor(bytes, kParallelGrain * sizeof(float), [&](int64_t begin, int64_t end) {
    std::memset(static_cast<char*>(to) + begin, 0, end - begin);
  });
}

}  // namespace shakedown
