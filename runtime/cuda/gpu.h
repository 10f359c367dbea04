// Implements Device and Streams on one CUDA GPU, which must be used from the thread that opened it.
// Waits for the GPU or for other ranks are bounded by the timeout in GpuOptions, and throw when it
// passes.

#pragma once

#include <list>
#include <map>
#include <typeindex>

#include "runtime/cuda/fault.h"
#include "runtime/cuda/status.h"
#include "runtime/gpu_options.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// Work that involves other ranks, which may never arrive.
class PeerLink {
 public:
  virtual ~PeerLink() = default;
  // Throws if the link has failed.
  virtual void Poll() = 0;
  // Closes the link, and returns what makes its kernels return. That may run on another thread and
  // outlive the link. Graphs that hold the kernels have been destroyed first.
  virtual std::function<void()> Abandon() noexcept = 0;
};

class Gpu final : public Device, public Streams {
 public:
  explicit Gpu(const GpuOptions& options);
  ~Gpu() override;

  // A line for each visible GPU. Throws UnavailableError if there is none.
  static Strings List();
  static Gpu& Of(const Binding& op) { return static_cast<Gpu&>(op.device()); }

  std::string Kind() const override { return "cuda"; }
  std::string Description() const override;
  int64_t FreeBytes() const override;
  int64_t OverheadBytes() const override;
  std::vector<Fallback> Fallbacks() const override { return fallbacks_; }
  std::shared_ptr<std::byte> Allocate(int64_t bytes) override;
  std::shared_ptr<std::byte> AllocateOnHost(int64_t bytes) override;
  void Write(std::byte* to, std::span<const std::byte> from) override;
  void Read(std::span<std::byte> to, const std::byte* from) override;
  void Post(StepState* to, const StepState& state) override;
  Launch BindZero(std::byte* to, int64_t bytes) override;
  Launch BindCopy(std::byte* to, const std::byte* from, int64_t bytes) override;
  Launch BindStridedCopy(const TensorType& type, const Region& to, const Region& from) override;
  Launch BindLap(PhaseClock* clock, const StepState* state, Phase ended) override;
  Launch BindDigest(const DigestJob& job) override;
  std::unique_ptr<StepMeter> Meter(std::span<const std::byte> number) override;
  Streams* streams() override { return this; }

  void Select(Stream stream) override { selected_ = stream; }
  int NewEvent() override;
  void Record(int event) override;
  void Await(int event) override;
  void Synchronize() override;
  Launch Capture(Launch work) override;
  Launch Named(std::string name, Launch launch) override;

  const GpuOptions& options() const { return options_; }
  const cudaDeviceProp& properties() const { return properties_; }
  // Launches ask for the selected stream each time they run.
  cudaStream_t stream() const { return stream(selected_); }
  cudaStream_t stream(Stream which) const {
    return streams_[options_.single_stream ? 0 : static_cast<int>(which)].get();
  }

  // Page-locked host memory, which kernels can reach too. It lasts as long as the GPU, since to
  // free it is to wait for all work.
  std::byte* AllocatePinned(int64_t bytes);

  // The one T of this GPU, such as a library's handle, made from the GPU at first use.
  template <typename T>
  T& Shared() {
    std::shared_ptr<void>& object = shared_[typeid(T)];
    if (!object) object = std::make_shared<T>(*this);
    return *static_cast<T*>(object.get());
  }

  // These two poll the peer links meanwhile. On a failure or after the timeout they give up the
  // links, and throw. `what` completes "waiting for ...".
  void WaitUntil(const std::function<bool()>& done, std::string_view what);
  void WaitFor(const Event& event);

  void Attach(PeerLink& link) { links_.push_back(&link); }
  void Detach(PeerLink& link) { links_.remove(&link); }
  // NCCL cannot end a communicator while a graph refers to it. Their launches throw from then on.
  void DestroyGraphs() noexcept;
  void GiveUpLinks() noexcept;

  void AddFallback(Fallback fallback) { fallbacks_.push_back(std::move(fallback)); }

  // `describe` turns what the op's kernel reports into an error.
  FaultSite AddFaultSite(const OpView& op, std::function<Error(const Fault&)> describe);
  const Fault* fault() const { return reinterpret_cast<const Fault*>(fault_.get()); }
  // Takes a host copy of `fault()`.
  void ThrowIfSet(const Fault& fault);

 private:
  using Graph = Owned<cudaGraphExec_t, cudaGraphExecDestroy>;
  struct Site {
    std::string op;
    std::function<Error(const Fault&)> describe;
  };

  void WaitForStream();
  // Before memory is freed, which would wait for ever behind a collective that cannot end.
  void GiveUpLinksIfBusy() noexcept;

  GpuOptions options_;
  cudaDeviceProp properties_{};
  std::array<Owned<cudaStream_t, cudaStreamDestroy>, kStreamCount> streams_;
  Stream selected_ = Stream::kCompute;
  std::vector<Event> events_;
  Event reached_;
  int64_t allocated_bytes_ = 0;
  Owned<std::byte*, cudaFree> fault_;
  std::vector<Owned<std::byte*, cudaFreeHost>> pinned_;
  std::vector<Site> sites_;
  std::vector<Fallback> fallbacks_;
  std::list<std::weak_ptr<Graph>> graphs_;
  std::list<PeerLink*> links_;
  std::map<std::type_index, std::shared_ptr<void>> shared_;
};

}  // namespace shakedown::cuda
