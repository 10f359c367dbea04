#include "comm/gloo/gloo_group.h"

#ifdef SHAKEDOWN_HAS_GLOO

#include <gloo/allgather.h>
#include <gloo/barrier.h>
#include <gloo/broadcast.h>
#include <gloo/rendezvous/context.h>
#include <gloo/transport/tcp/device.h>

#include <algorithm>

#include "comm/gloo/connect_full_mesh.h"
#include "comm/host.h"
#include "comm/shm/combine.h"

namespace shakedown {
namespace {

// The size of all members' contributions together.
constexpr int64_t kPieceBytes = 4 << 20;
// The supervisor owns the deadline, and Gloo reads a timeout of zero as "at once".
constexpr std::chrono::hours kNever(24 * 20);
// Gloo's own collectives put 1 to 8 in a slot's top byte.
constexpr uint64_t kPartSlot = uint64_t{0x80} << 56;
constexpr uint64_t kMessageSlot = uint64_t{0x81} << 56;

class GlooStore : public gloo::rendezvous::Store {
 public:
  GlooStore(shakedown::Store& store, std::string prefix)
      : store_(store), prefix_(std::move(prefix)) {}

  void set(const std::string& key, const std::vector<char>& data) override {
    store_.Set(prefix_ + key, {data.begin(), data.end()});
  }
  std::vector<char> get(const std::string& key) override {
    const std::string value = store_.Wait(prefix_ + key);
    return {value.begin(), value.end()};
  }
  using gloo::rendezvous::Store::wait;
  void wait(const std::vector<std::string>& keys) override {
    for (const std::string& key : keys) get(key);
  }

 private:
  shakedown::Store& store_;
  std::string prefix_;
};

template <typename Body>
void Classified(const Body& body) {
  try {
    body();
  } catch (const gloo::IoException& error) {
    Fail(ErrorType::kUnavailable, "lost the connection to another rank: {}", error.what());
  } catch (const gloo::EnforceNotMet& error) {
    Fail(ErrorType::kExternal, "Gloo failed: {}; GLOO_SOCKET_IFNAME chooses the network interface",
         error.what());
  }
}

// Sends and receives that go on at once. Those between two members match in order.
class Transfers {
 public:
  Transfers(gloo::Context& context, uint64_t slot) : context_(context), slot_(slot) {}

  void Send(int peer, const std::byte* data, size_t bytes) {
    if (bytes == 0) return;
    sends_.push_back(context_.createUnboundBuffer(const_cast<std::byte*>(data), bytes));
    sends_.back()->send(peer, slot_);
  }
  void Receive(int peer, std::byte* data, size_t bytes) {
    if (bytes == 0) return;
    receives_.push_back(context_.createUnboundBuffer(data, bytes));
    receives_.back()->recv(peer, slot_);
  }
  void Wait() {
    for (const auto& buffer : receives_) buffer->waitRecv();
    for (const auto& buffer : sends_) buffer->waitSend();
  }

 private:
  gloo::Context& context_;
  uint64_t slot_;
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> sends_;
  std::vector<std::unique_ptr<gloo::transport::UnboundBuffer>> receives_;
};

// Gloo's reductions round at every hop, in an order that depends on the element. Here each share
// goes to its owner, which reduces the members' contributions in order; that moves the same bytes
// as the ring algorithm.
class GlooGroup : public ProcessGroup {
 public:
  GlooGroup(const std::string& key, int index, int size, Store& store)
      : index_(index), size_(size), terms_(size), piece_(kPieceBytes), combined_(ShareBytes()) {
    Classified([&] {
      gloo::transport::tcp::attr where;
      where.iface = ClusterInterface();
      std::shared_ptr<gloo::transport::Device> device = gloo::transport::tcp::CreateDevice(where);
      const auto context = std::make_shared<gloo::rendezvous::Context>(index, size);
      context->setTimeout(kNever);
      const auto addresses = std::make_shared<GlooStore>(store, key + ".");
      ConnectFullMesh(*context, addresses, device);
      context_ = context;
    });
  }

  int index() const override { return index_; }
  int size() const override { return size_; }

  void Barrier() override {
    Classified([&] {
      gloo::BarrierOptions options(context_);
      gloo::barrier(options);
    });
  }

  void Broadcast(const void* in, void* out, int64_t bytes, int root) override {
    Require(root >= 0 && root < size_, "root {} is outside a group of {}", root, size_);
    if (index_ == root && in != out) std::copy_n(At(in, 0), bytes, At(out, 0));
    Classified([&] {
      gloo::BroadcastOptions options(context_);
      options.setOutput(At(out, 0), bytes);
      options.setRoot(root);
      gloo::broadcast(options);
    });
  }

  void AllGather(const void* in, void* out, int64_t bytes) override {
    std::copy_n(At(in, 0), bytes, At(out, index_ * bytes));
    Classified([&] {
      gloo::AllgatherOptions options(context_);
      options.setOutput(At(out, 0), bytes * size_);
      gloo::allgather(options);
    });
  }

  void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                 Reduction reduction) override {
    ReduceFor([](int /*member*/) { return true; }, in, out, count, dtype, reduction);
  }

  void Reduce(const void* in, void* out, int64_t count, DType dtype, int root) override {
    ReduceFor([=](int member) { return member == root; }, in, out, count, dtype, Reduction::kSum);
  }

  void ReduceScatter(const void* in, void* out, int64_t count, DType dtype) override {
    const int64_t bytes = count * SizeOf(dtype);
    for (int64_t at = 0; at < bytes; at += ShareBytes()) {
      const int64_t share = std::min(ShareBytes(), bytes - at);
      CombineShares([&](int member) { return Share(At(in, member * bytes + at), share); },
                    At(out, at), dtype, Reduction::kSum);
    }
  }

  void AllToAll(const void* in, void* out, int64_t bytes) override {
    std::copy_n(At(in, index_ * bytes), bytes, At(out, index_ * bytes));
    WithEachPeer([&](Transfers& transfers, int peer) {
      transfers.Receive(peer, At(out, peer * bytes), bytes);
      transfers.Send(peer, At(in, peer * bytes), bytes);
    });
  }

  void SendReceive(int to, Messages sent, int from, Messages received) override {
    for (const int peer : {to, from})
      Require(peer >= 0 && peer < size_, "peer {} is outside a group of {}", peer, size_);
    if (to == index_) {
      for (size_t i = 0; i < std::min(sent.size(), received.size()); ++i)
        std::copy_n(sent[i].data(), std::min(sent[i].size(), received[i].size()),
                    received[i].data());
      return;
    }
    Classified([&] {
      Transfers transfers(*context_, kMessageSlot);
      for (const auto message : received) transfers.Receive(from, message.data(), message.size());
      for (const auto message : sent) transfers.Send(to, message.data(), message.size());
      transfers.Wait();
    });
  }

 private:
  using Share = std::span<const std::byte>;

  static std::byte* At(void* data, int64_t offset) {
    return static_cast<std::byte*>(data) + offset;
  }
  static const std::byte* At(const void* data, int64_t offset) {
    return static_cast<const std::byte*>(data) + offset;
  }
  int64_t ShareBytes() const { return kPieceBytes / size_ / 8 * 8; }

  template <typename Post>
  void WithEachPeer(const Post& post) {
    Classified([&] {
      Transfers transfers(*context_, kPartSlot);
      for (int step = 1; step < size_; ++step) post(transfers, (index_ + step) % size_);
      transfers.Wait();
    });
  }

  // `share_for(member)` is this rank's contribution to the share that `member` reduces.
  template <typename ShareFor>
  void CombineShares(const ShareFor& share_for, std::byte* out, DType dtype, Reduction reduction) {
    const Share own = share_for(index_);
    terms_[index_] = own.data();
    WithEachPeer([&](Transfers& transfers, int peer) {
      std::byte* const term = piece_.data() + peer * ShareBytes();
      terms_[peer] = term;
      transfers.Receive(peer, term, own.size());
      transfers.Send(peer, share_for(peer).data(), share_for(peer).size());
    });
    Combine(terms_, out, std::ssize(own) / SizeOf(dtype), dtype, reduction);
  }

  template <typename Wants>
  void ReduceFor(const Wants& wants, const void* in, void* out, int64_t count, DType dtype,
                 Reduction reduction) {
    const int64_t most = ShareBytes() / SizeOf(dtype) * size_;
    for (int64_t at = 0; at < count; at += most) {
      const int64_t piece = std::min(most, count - at);
      const auto start = [&](int member) { return (at + piece * member / size_) * SizeOf(dtype); };
      const auto bytes = [&](int member) { return start(member + 1) - start(member); };
      CombineShares([&](int member) { return Share(At(in, start(member)), bytes(member)); },
                    combined_.data(), dtype, reduction);
      if (wants(index_)) std::copy_n(combined_.data(), bytes(index_), At(out, start(index_)));
      WithEachPeer([&](Transfers& transfers, int peer) {
        if (wants(index_)) transfers.Receive(peer, At(out, start(peer)), bytes(peer));
        if (wants(peer)) transfers.Send(peer, combined_.data(), bytes(index_));
      });
    }
  }

  int index_;
  int size_;
  std::vector<const std::byte*> terms_;
  std::vector<std::byte> piece_;
  std::vector<std::byte> combined_;
  std::shared_ptr<gloo::Context> context_;
};

}  // namespace

std::unique_ptr<ProcessGroup> JoinGlooGroup(const std::string& key, int index, int size,
                                            Store& store) {
  return std::make_unique<GlooGroup>(key, index, size, store);
}

}  // namespace shakedown

#else

namespace shakedown {

std::unique_ptr<ProcessGroup> JoinGlooGroup(const std::string& /*key*/, int /*index*/, int /*size*/,
                                            Store& /*store*/) {
  Fail(ErrorType::kUnavailable,
       "the ranks are on several hosts, and this build has no Gloo; build it where Gloo is "
       "installed");
}

}  // namespace shakedown

#endif
