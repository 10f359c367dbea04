#include "comm/shm/shm_group.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "comm/shm/combine.h"
#include "comm/shm/shared_file.h"
#include "comm/shm/shm_port.h"

namespace shakedown {
namespace {

// Small enough for a piece to stay in cache between its copy and its reduction.
constexpr int64_t kPieceBytes = 128 << 10;
// Up to this many bytes over all members, each member reduces everything, which saves a barrier.
constexpr int64_t kReduceAloneBytes = 32 << 10;

// What a member believes the current collective is.
struct Call {
  enum Kind : int32_t { kBarrier, kBroadcast, kAllReduce, kReduce, kGather, kScatter, kAllToAll };
  Kind kind = kBarrier;
  int32_t detail = 0;
  int64_t bytes = 0;

  bool operator==(const Call&) const = default;

  std::string Describe() const {
    constexpr std::array kNames = {"a barrier",    "a broadcast",   "an all-reduce",
                                   "a reduction",  "an all-gather", "a reduce-scatter",
                                   "an all-to-all"};
    return fmt::format("{} of {} bytes", kNames.at(kind), bytes);
  }
};

struct Mailbox {
  alignas(64) Call call;
  alignas(64) std::array<std::byte, kPieceBytes> data;
};

// Each member has two mailboxes and alternates between them. So when it fills one, it has passed a
// barrier that every member reached only after reading that mailbox's last contents.
class ShmGroup : public ProcessGroup {
 public:
  ShmGroup(const std::string& key, int index, int size, Store& store, bool spin)
      : index_(index), size_(size), spin_(spin), terms_(size) {
    const size_t bytes = sizeof(ShmBarrier) + (2 * sizeof(Mailbox) + sizeof(ShmPort)) * size;
    Descriptor memory;
    if (index == 0) {
      memory = Descriptor(memfd_create("shakedown", MFD_CLOEXEC));
      if (memory.number() < 0 || ftruncate(memory.number(), static_cast<off_t>(bytes)) != 0) {
        throw SystemError(errno, "cannot make shared memory");
      }
      OfferFile(memory, size - 1, store, key);
    } else {
      memory = TakeOfferedFile(store, key);
    }
    mapping_ = Mapping(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, memory.number(), "shared memory");
    Wait();
  }

  int index() const override { return index_; }
  int size() const override { return size_; }

  void Barrier() override { Exchange({}, {}); }

  void Broadcast(const void* in, void* out, int64_t bytes, int root) override {
    Require(root >= 0 && root < size_, "root {} is outside a group of {}", root, size_);
    InPieces(bytes, kPieceBytes, [&](int64_t at, size_t piece) {
      Exchange({Call::kBroadcast, root, bytes}, {At(in, at), index_ == root ? piece : 0});
      if (index_ != root || in != out) std::memcpy(At(out, at), Data(root), piece);
    });
  }

  void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                 Reduction reduction) override {
    const Call call{Call::kAllReduce, static_cast<int>(dtype) * 4 + static_cast<int>(reduction),
                    count * SizeOf(dtype)};
    InPieces(call.bytes, kPieceBytes, [&](int64_t at, size_t piece) {
      Exchange(call, {At(in, at), piece});
      ReducePiece(At(out, at), static_cast<int64_t>(piece), dtype, reduction);
    });
  }

  void Reduce(const void* in, void* out, int64_t count, DType dtype, int root) override {
    const Call call{Call::kReduce, root * 32 + static_cast<int>(dtype), count * SizeOf(dtype)};
    InPieces(call.bytes, kPieceBytes, [&](int64_t at, size_t piece) {
      Exchange(call, {At(in, at), piece});
      if (index_ == root) CombineRange(At(out, at), 0, static_cast<int64_t>(piece), dtype);
    });
  }

  void AllGather(const void* in, void* out, int64_t bytes) override {
    InPieces(bytes, kPieceBytes, [&](int64_t at, size_t piece) {
      Exchange({Call::kGather, 0, bytes}, {At(in, at), piece});
      for (int member = 0; member < size_; ++member) {
        std::memcpy(At(out, member * bytes + at), Data(member), piece);
      }
    });
  }

  void ReduceScatter(const void* in, void* out, int64_t count, DType dtype) override {
    const Call call{Call::kScatter, static_cast<int>(dtype), count * SizeOf(dtype)};
    ExchangeParts(call, in, [&](int64_t at, int64_t piece) {
      CombineRange(At(out, at), index_ * piece, piece, dtype);
    });
  }

  void AllToAll(const void* in, void* out, int64_t bytes) override {
    ExchangeParts({Call::kAllToAll, 0, bytes}, in, [&](int64_t at, int64_t piece) {
      for (int member = 0; member < size_; ++member) {
        std::copy_n(Data(member) + index_ * piece, piece, At(out, member * bytes + at));
      }
    });
  }

  void SendReceive(int to, Messages sent, int from, Messages received) override {
    for (const int peer : {to, from})
      Require(peer >= 0 && peer < size_, "peer {} is outside a group of {}", peer, size_);
    std::byte* const ports = mapping_.data() + sizeof(ShmBarrier) + 2 * sizeof(Mailbox) * size_;
    ShmPort::SendReceive(reinterpret_cast<ShmPort*>(ports), index_, to, sent, from, received,
                         spin_);
  }

 private:
  static std::byte* At(void* data, int64_t offset) {
    return static_cast<std::byte*>(data) + offset;
  }
  static const std::byte* At(const void* data, int64_t offset) {
    return static_cast<const std::byte*>(data) + offset;
  }

  template <typename Body>
  static void InPieces(int64_t bytes, int64_t most, const Body& body) {
    for (int64_t at = 0; at < bytes; at += most) body(at, std::min(most, bytes - at));
  }

  void Wait() { reinterpret_cast<ShmBarrier*>(mapping_.data())->Wait(size_, spin_); }

  Mailbox& MailboxOf(int member) const {
    return reinterpret_cast<Mailbox*>(mapping_.data() + sizeof(ShmBarrier))[2 * member + turn_];
  }

  std::byte* Data(int member) const { return MailboxOf(member).data.data(); }

  // Posts this member's piece, waits for all the others', and checks that they agree on the call.
  void Exchange(const Call& call, std::span<const std::byte> piece) {
    turn_ = 1 - turn_;
    std::ranges::copy(piece, Data(index_));
    Meet(call);
  }

  // `in` has a part for each member, and a mailbox takes a piece of each.
  template <typename Take>
  void ExchangeParts(const Call& call, const void* in, const Take& take) {
    InPieces(call.bytes, kPieceBytes / size_ / 8 * 8, [&](int64_t at, int64_t piece) {
      turn_ = 1 - turn_;
      for (int member = 0; member < size_; ++member) {
        std::copy_n(At(in, member * call.bytes + at), piece, Data(index_) + member * piece);
      }
      Meet(call);
      take(at, piece);
    });
  }

  void Meet(const Call& call) {
    MailboxOf(index_).call = call;
    Wait();
    for (int member = 0; member < size_; ++member) {
      if (MailboxOf(member).call == call) continue;
      Fail(ErrorType::kInvalidArgument,
           "the group's collectives do not match: member {} runs {}, and member {} {}", index_,
           call.Describe(), member, MailboxOf(member).call.Describe());
    }
  }

  // Reduces the same range of bytes in every member's mailbox.
  void CombineRange(std::byte* out, int64_t offset, int64_t bytes, DType dtype,
                    Reduction reduction = Reduction::kSum) {
    for (int member = 0; member < size_; ++member) terms_[member] = Data(member) + offset;
    Combine(terms_, out, bytes / SizeOf(dtype), dtype, reduction);
  }

  void ReducePiece(std::byte* out, int64_t bytes, DType dtype, Reduction reduction) {
    if (size_ <= 2 || bytes * size_ <= kReduceAloneBytes) {
      return CombineRange(out, 0, bytes, dtype, reduction);
    }
    // Each member reduces one share and posts it over its own copy, which no other reads.
    const auto start = [&](int member) {
      return bytes / SizeOf(dtype) * member / size_ * SizeOf(dtype);
    };
    const int64_t own = start(index_);
    CombineRange(out + own, own, start(index_ + 1) - own, dtype, reduction);
    std::copy(out + own, out + start(index_ + 1), Data(index_) + own);
    Wait();
    for (int member = 0; member < size_; ++member) {
      std::copy(Data(member) + start(member), Data(member) + start(member + 1),
                out + start(member));
    }
  }

  int index_;
  int size_;
  bool spin_;
  std::vector<const std::byte*> terms_;
  int turn_ = 0;
  Mapping mapping_;
};

}  // namespace

std::unique_ptr<ProcessGroup> JoinShmGroup(const std::string& key, int index, int size,
                                           Store& store, bool spin) {
  return std::make_unique<ShmGroup>(key, index, size, store, spin);
}

}  // namespace shakedown
