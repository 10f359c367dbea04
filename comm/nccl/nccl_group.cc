#include "comm/nccl/nccl_group.h"

#include <nccl.h>
#include <cstdlib>
#include <cstring>

namespace shakedown::cuda {
namespace {

ErrorType ClassOf(ncclResult_t status) {
  switch (status) {
    case ncclRemoteError:
    case ncclSystemError:
      return ErrorType::kUnavailable;
    // NCCL keeps CUDA's own status to itself, and leaves this when it cannot allocate.
    case ncclUnhandledCudaError: {
      constexpr size_t kLeastFreeBytes = 512 << 20;
      size_t free = 0;
      size_t total = 0;
      const cudaError_t asked = cudaMemGetInfo(&free, &total);
      const bool full =
          asked == cudaSuccess ? free < kLeastFreeBytes : asked == cudaErrorMemoryAllocation;
      return full ? ErrorType::kResourceExhausted : ErrorType::kExternal;
    }
    default:
      return ErrorType::kExternal;
  }
}

void CheckNccl(ncclResult_t status, std::string_view doing) {
  if (status == ncclSuccess || status == ncclInProgress) return;
  const std::string_view detail = ncclGetLastError(nullptr);
  Fail(ClassOf(status), "NCCL failed while {}: {}{}{}", doing, ncclGetErrorString(status),
       detail.empty() ? "" : "; ", detail);
}

ncclDataType_t TypeOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
    case DType::kUint8:
      return ncclUint8;
    case DType::kInt32:
      return ncclInt32;
    case DType::kInt64:
      return ncclInt64;
    case DType::kFloat16:
      return ncclFloat16;
    case DType::kBFloat16:
      return ncclBfloat16;
    case DType::kFloat32:
      return ncclFloat32;
    case DType::kFloat64:
      return ncclFloat64;
    default:
      Fail(ErrorType::kUnimplemented, "NCCL cannot reduce {}", Name(dtype));
  }
}

ncclRedOp_t OperationOf(Reduction reduction, DType dtype) {
  if (reduction == Reduction::kMin) return ncclMin;
  return reduction == Reduction::kMax || dtype == DType::kBool ? ncclMax : ncclSum;
}

ncclUniqueId ExchangeId(const std::string& key, int index, Store& store) {
  ncclUniqueId id{};
  if (index == 0) {
    CheckNccl(ncclGetUniqueId(&id), "starting");
    store.Set(key, std::string(id.internal, sizeof(id.internal)));
  } else {
    store.Wait(key).copy(id.internal, sizeof(id.internal));
  }
  return id;
}

// The communicator is non-blocking, so that this thread can give up on a peer that never comes.
class NcclGroup final : public ProcessGroup, public PeerLink {
 public:
  NcclGroup(Gpu& gpu, int index, int size)
      : gpu_(gpu), index_(index), size_(size), token_(gpu.Allocate(1)) {
    gpu_.BindZero(token_.get(), 1)();
    gpu_.Attach(*this);
  }

  ~NcclGroup() override {
    if (communicator_ != nullptr) gpu_.GiveUpLinks();
    gpu_.Detach(*this);
  }

  void Join(const ncclUniqueId& id) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    Complete(ncclCommInitRankConfig(&communicator_, size_, id, index_, &config), "joining a group");
  }

  int index() const override { return index_; }
  int size() const override { return size_; }

  void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                 Reduction reduction) override {
    Complete(ncclAllReduce(in, out, count, TypeOf(dtype), OperationOf(reduction, dtype), Open(),
                           gpu_.stream()),
             "starting an all-reduce");
  }

  void Broadcast(const void* in, void* out, int64_t bytes, int root) override {
    Complete(ncclBroadcast(in, out, bytes, ncclUint8, root, Open(), gpu_.stream()),
             "starting a broadcast");
  }

  void Reduce(const void* in, void* out, int64_t count, DType dtype, int root) override {
    Complete(ncclReduce(in, out, count, TypeOf(dtype), OperationOf(Reduction::kSum, dtype), root,
                        Open(), gpu_.stream()),
             "starting a reduction");
  }

  void AllGather(const void* in, void* out, int64_t bytes) override {
    Complete(ncclAllGather(in, out, bytes, ncclUint8, Open(), gpu_.stream()),
             "starting an all-gather");
  }

  void ReduceScatter(const void* in, void* out, int64_t count, DType dtype) override {
    Complete(ncclReduceScatter(in, out, count, TypeOf(dtype), OperationOf(Reduction::kSum, dtype),
                               Open(), gpu_.stream()),
             "starting a reduce-scatter");
  }

  // As sends and receives, since ncclAlltoAll is newer than the NCCL in some of PyTorch's wheels.
  void AllToAll(const void* in, void* out, int64_t bytes) override {
    GroupCalls([&] {
      for (int peer = 0; peer < size_; ++peer) {
        Send(static_cast<const std::byte*>(in) + peer * bytes, bytes, peer);
        Receive(static_cast<std::byte*>(out) + peer * bytes, bytes, peer);
      }
    });
  }

  void SendReceive(int to, Messages sent, int from, Messages received) override {
    GroupCalls([&] {
      for (const auto message : sent) Send(message.data(), message.size(), to);
      for (const auto message : received) Receive(message.data(), message.size(), from);
    });
  }

  void GroupCalls(const std::function<void()>& calls) override {
    CheckNccl(ncclGroupStart(), "starting a group of calls");
    try {
      calls();
    } catch (...) {
      // NCCL counts the open groups of each thread.
      ncclGroupEnd();
      throw;
    }
    Complete(ncclGroupEnd(), "starting a group of calls");
  }

  void Barrier() override {
    AllReduce(token_.get(), token_.get(), 1, DType::kUint8, Reduction::kMax);
  }

  void Close() override {
    gpu_.Synchronize();
    gpu_.DestroyGraphs();
    Complete(ncclCommFinalize(Open()), "leaving a group");
    gpu_.Detach(*this);
    CheckNccl(ncclCommDestroy(std::exchange(communicator_, nullptr)), "leaving a group");
  }

  void Poll() override { CheckNccl(State(), "exchanging data with the other ranks"); }

  std::function<void()> Abandon() noexcept override {
    return [communicator = std::exchange(communicator_, nullptr)] {
      if (communicator != nullptr) ncclCommAbort(communicator);
    };
  }

 private:
  ncclComm_t Open() const {
    if (communicator_ == nullptr) {
      Fail(ErrorType::kPreconditionNotMet, "the process group has been closed");
    }
    return communicator_;
  }

  void Send(const std::byte* data, size_t bytes, int peer) {
    CheckNccl(ncclSend(data, bytes, ncclUint8, peer, Open(), gpu_.stream()), "starting a send");
  }

  void Receive(std::byte* data, size_t bytes, int peer) {
    CheckNccl(ncclRecv(data, bytes, ncclUint8, peer, Open(), gpu_.stream()), "starting a receive");
  }

  ncclResult_t State() const {
    ncclResult_t state = ncclSuccess;
    CheckNccl(ncclCommGetAsyncError(Open(), &state), "asking for a group's state");
    return state;
  }

  // Until a call is complete its work is not on the stream, and no other may be made.
  void Complete(ncclResult_t status, std::string_view doing) {
    CheckNccl(status, doing);
    if (status != ncclInProgress) return;
    gpu_.WaitUntil(
        [&] {
          const ncclResult_t state = State();
          CheckNccl(state, doing);
          return state == ncclSuccess;
        },
        "the other ranks of a group");
  }

  Gpu& gpu_;
  int index_;
  int size_;
  // What a barrier reduces.
  std::shared_ptr<std::byte> token_;
  ncclComm_t communicator_ = nullptr;
};

}  // namespace

std::unique_ptr<ProcessGroup> JoinNcclGroup(Gpu& gpu, const std::string& key, int index, int size,
                                            Store& store) {
  // NCCL would register a captured collective's whole allocation, which is our arena, with the
  // network card. A graph that mixes small and large collectives on registered buffers can then
  // hang with no error (NVIDIA/nccl issue 2389).
  setenv("NCCL_GRAPH_REGISTER", "0", 0);
  // Communicators on different streams could deadlock if two GPUs started their kernels in
  // different orders. With this, NCCL 2.26 and later start them in the order of the calls.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  auto group = std::make_unique<NcclGroup>(gpu, index, size);
  group->Join(ExchangeId(key, index, store));
  return group;
}

std::string NcclVersion() {
  int version = 0;
  CheckNccl(ncclGetVersion(&version), "asking for its version");
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace shakedown::cuda
