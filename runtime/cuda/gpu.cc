#include "runtime/cuda/gpu.h"

#include <nvtx3/nvToolsExt.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <future>
#include <thread>

#include "base/strings.h"
#include "runtime/cuda/gpu_meter.h"

namespace shakedown::cuda {
namespace {

constexpr int kOldestCapability = 8;

std::string Describe(const cudaDeviceProp& properties) {
  return fmt::format("{} (sm_{}{}, {})", properties.name, properties.major, properties.minor,
                     FormatBytes(static_cast<int64_t>(properties.totalGlobalMem)));
}

std::string Visibility() {
  const char* const visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible == nullptr ? "" : fmt::format(" with CUDA_VISIBLE_DEVICES='{}'", visible);
}

int CountGpus() {
  int count = 0;
  Check(cudaGetDeviceCount(&count), "looking for a GPU" + Visibility());
  return count;
}

cudaDeviceProp PropertiesOf(int device) {
  cudaDeviceProp properties{};
  Check(cudaGetDeviceProperties(&properties, device), "reading the GPU's properties");
  return properties;
}

std::pair<int64_t, int64_t> FreeAndTotalBytes() {
  size_t free = 0;
  size_t total = 0;
  Check(cudaMemGetInfo(&free, &total), "asking how much memory is free");
  return {free, total};
}

std::byte* AllocateOnGpu(int64_t bytes) {
  void* memory = nullptr;
  Check(cudaMalloc(&memory, bytes), "allocating " + FormatBytes(bytes));
  return static_cast<std::byte*>(memory);
}

}  // namespace

Strings Gpu::List() {
  if (int count = 0; cudaGetDeviceCount(&count) == cudaErrorNoDevice) return {};
  Strings gpus(CountGpus());
  for (int i = 0; i < std::ssize(gpus); ++i) gpus[i] = Describe(PropertiesOf(i));
  return gpus;
}

Gpu::Gpu(const GpuOptions& options) : options_(options) {
  if (const int count = CountGpus(); options.device_id >= count) {
    Fail(ErrorType::kUnavailable,
         "there is no CUDA device {}: this host shows {} GPU(s){}, and each rank needs its own",
         options.device_id, count, Visibility());
  }
  properties_ = PropertiesOf(options.device_id);
  if (properties_.major < kOldestCapability) {
    Fail(ErrorType::kUnavailable, "CUDA device {} is a {}, but the kernels need sm_80 or later",
         options.device_id, Describe(properties_));
  }
  Check(cudaSetDevice(options.device_id), fmt::format("opening device {}", options.device_id));

  int lowest = 0;
  int highest = 0;
  Check(cudaDeviceGetStreamPriorityRange(&lowest, &highest), "reading the stream priorities");
  for (int i = 0; i < kStreamCount; ++i) {
    // Other ranks wait for a collective, so it goes ahead of blocks that have not started.
    const int priority = i >= static_cast<int>(Stream::kCommunication) ? highest : lowest;
    cudaStream_t created = nullptr;
    Check(cudaStreamCreateWithPriority(&created, cudaStreamNonBlocking, priority),
          "creating a stream");
    streams_[i].reset(created);
  }
  reached_ = MakeEvent();
  fault_.reset(AllocateOnGpu(sizeof(Fault)));
  BindZero(fault_.get(), sizeof(Fault))();
}

Gpu::~Gpu() { static_cast<void>(cudaDeviceSynchronize()); }

std::string Gpu::Description() const { return Describe(properties_); }

int64_t Gpu::FreeBytes() const { return FreeAndTotalBytes().first; }

int64_t Gpu::OverheadBytes() const {
  const auto [free, total] = FreeAndTotalBytes();
  return total - free - allocated_bytes_;
}

std::shared_ptr<std::byte> Gpu::Allocate(int64_t bytes) {
  std::shared_ptr<std::byte> memory(AllocateOnGpu(bytes), [this, bytes](std::byte* data) {
    GiveUpLinksIfBusy();
    allocated_bytes_ -= bytes;
    static_cast<void>(cudaFree(data));
  });
  allocated_bytes_ += bytes;
  return memory;
}

std::byte* Gpu::AllocatePinned(int64_t bytes) {
  void* memory = nullptr;
  Check(cudaHostAlloc(&memory, bytes, cudaHostAllocDefault),
        fmt::format("allocating {} of pinned host memory", FormatBytes(bytes)));
  return pinned_.emplace_back(static_cast<std::byte*>(memory)).get();
}

std::shared_ptr<std::byte> Gpu::AllocateOnHost(int64_t bytes) {
  return {std::shared_ptr<void>(), AllocatePinned(bytes)};
}

// A copy to or from pageable memory may block, so the waits that can time out come first.
void Gpu::Write(std::byte* to, std::span<const std::byte> from) {
  WaitForStream();
  Check(cudaMemcpyAsync(to, from.data(), from.size(), cudaMemcpyDefault, stream()),
        "copying to the GPU");
  WaitForStream();
}

void Gpu::Read(std::span<std::byte> to, const std::byte* from) {
  WaitForStream();
  Check(cudaMemcpyAsync(to.data(), from, to.size(), cudaMemcpyDefault, stream()),
        "copying from the GPU");
  WaitForStream();
}

Launch Gpu::BindZero(std::byte* to, int64_t bytes) {
  return [=, this] { Check(cudaMemsetAsync(to, 0, bytes, stream()), "clearing memory"); };
}

Launch Gpu::BindCopy(std::byte* to, const std::byte* from, int64_t bytes) {
  return [=, this] {
    if (to == from) return;
    Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream()), "copying memory");
  };
}

std::unique_ptr<StepMeter> Gpu::Meter(std::span<const std::byte> number) {
  return MakeGpuMeter(*this, number);
}

int Gpu::NewEvent() {
  events_.push_back(MakeEvent());
  return static_cast<int>(events_.size()) - 1;
}

void Gpu::Record(int event) {
  Check(cudaEventRecord(events_[event].get(), stream()), "recording an event");
}

void Gpu::Await(int event) {
  Check(cudaStreamWaitEvent(stream(), events_[event].get(), cudaEventWaitDefault),
        "ordering two streams");
}

void Gpu::Synchronize() {
  Fault found;
  Read(std::as_writable_bytes(std::span(&found, 1)), fault_.get());
  ThrowIfSet(found);
}

Launch Gpu::Capture(Launch work) {
  if (options_.no_graph) return work;
  // The default mode would also forbid calls on other threads, such as NCCL's.
  Check(cudaStreamBeginCapture(stream(), cudaStreamCaptureModeThreadLocal), "starting a capture");
  std::exception_ptr failure;
  try {
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  // Even a capture that has failed must be ended.
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream(), &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> description(captured);
  if (failure) std::rethrow_exception(failure);
  Check(ended, "capturing the step as a graph (--no_graph runs it without)");

  cudaGraphExec_t instance = nullptr;
  Check(cudaGraphInstantiate(&instance, captured, cudaGraphInstantiateFlagUseNodePriority),
        "building the step's graph");
  const auto graph = std::make_shared<Graph>(instance);
  std::erase_if(graphs_, [](const auto& other) { return other.expired(); });
  graphs_.push_back(graph);
  Check(cudaGraphUpload(instance, stream()), "uploading the step's graph");
  // It keeps `work`, whose launches own plans and descriptors that the graph may refer to.
  return [this, work = std::move(work), graph] {
    if (!*graph) Fail(ErrorType::kPreconditionNotMet, "the process groups have been closed");
    Check(cudaGraphLaunch(graph->get(), stream()), "launching the step's graph");
  };
}

Launch Gpu::Named(std::string name, Launch launch) {
  struct Range {
    explicit Range(const std::string& text) { nvtxRangePushA(text.c_str()); }
    ~Range() { nvtxRangePop(); }
  };
  return [name = std::move(name), launch = std::move(launch)] {
    const Range range(name);
    launch();
  };
}

void Gpu::WaitUntil(const std::function<bool()>& done, std::string_view what) {
  using Clock = std::chrono::steady_clock;
  // Short waits spin, since a sleep takes longer than a small step.
  constexpr double kSpinSeconds = 0.002;
  const Clock::time_point start = Clock::now();
  try {
    while (!done()) {
      for (PeerLink* link : links_) link->Poll();
      const double waited = std::chrono::duration<double>(Clock::now() - start).count();
      if (waited > options_.timeout) {
        Fail(ErrorType::kExecutionTimeout, "waited {:.3g} s for {} (--timeout)", waited, what);
      }
      if (waited > kSpinSeconds) std::this_thread::sleep_for(std::chrono::microseconds(50));
    }
  } catch (...) {
    GiveUpLinks();
    throw;
  }
}

void Gpu::WaitFor(const Event& event) {
  WaitUntil(
      [&] {
        const cudaError_t status = cudaEventQuery(event.get());
        if (status != cudaErrorNotReady) Check(status, "running kernels");
        return status == cudaSuccess;
      },
      links_.empty() ? "the GPU" : "the GPU, whose collectives wait for the other ranks");
}

void Gpu::WaitForStream() {
  Check(cudaEventRecord(reached_.get(), stream()), "recording an event");
  WaitFor(reached_);
}

void Gpu::DestroyGraphs() noexcept {
  for (const std::weak_ptr<Graph>& graph : graphs_) {
    if (const std::shared_ptr<Graph> alive = graph.lock()) alive->reset();
  }
}

// All at once: an abort frees memory, which waits for the kernels of every link that is not yet
// aborted. One that hangs even so is left behind, so that the cause can still be reported.
void Gpu::GiveUpLinks() noexcept {
  if (links_.empty()) return;
  DestroyGraphs();
  std::vector<std::future<void>> aborts;
  for (PeerLink* link : std::exchange(links_, {})) {
    std::packaged_task<void()> abort(link->Abandon());
    aborts.push_back(abort.get_future());
    std::thread(std::move(abort)).detach();
  }
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(10);
  for (const std::future<void>& abort : aborts) abort.wait_until(deadline);
}

void Gpu::GiveUpLinksIfBusy() noexcept {
  const auto is_busy = [](const auto& queue) {
    return cudaStreamQuery(queue.get()) != cudaSuccess;
  };
  if (!links_.empty() && std::ranges::any_of(streams_, is_busy)) GiveUpLinks();
}

FaultSite Gpu::AddFaultSite(const OpView& op, std::function<Error(const Fault&)> describe) {
  sites_.push_back({shakedown::Describe(op.program(), op.op()), std::move(describe)});
  return {reinterpret_cast<Fault*>(fault_.get()), static_cast<int>(sites_.size())};
}

void Gpu::ThrowIfSet(const Fault& fault) {
  if (fault.site == 0) return;
  BindZero(fault_.get(), sizeof(Fault))();
  const Site& site = sites_.at(fault.site - 1);
  throw site.describe(fault).In(site.op);
}

}  // namespace shakedown::cuda
