#include "comm/shm/shm_group.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "comm/shm/shm_barrier.h"

namespace shakedown {
namespace {

// Small enough for a piece to stay in cache between its copy and its reduction.
constexpr int64_t kPieceBytes = 128 << 10;
// Up to this many bytes over all members, one barrier less is worth each reducing everything.
constexpr int64_t kReduceAloneBytes = 32 << 10;

// What a member believes the current collective is.
struct Call {
  enum Kind : int32_t { kBarrier, kBroadcast, kAllReduce };
  Kind kind = kBarrier;
  int32_t detail = 0;
  int64_t bytes = 0;

  bool operator==(const Call&) const = default;

  std::string Describe() const {
    constexpr std::array kNames = {"a barrier", "a broadcast", "an all-reduce"};
    return fmt::format("{} of {} bytes", kNames.at(kind), bytes);
  }
};

struct Mailbox {
  alignas(64) Call call;
  alignas(64) std::array<std::byte, kPieceBytes> data;
};

template <typename T>
void Combine(const T* a, const T* b, T* out, int64_t count, Reduction reduction) {
  const auto each = [&](auto combine) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) out[i] = combine(a[i], b[i]);
  };
  // `x != x` keeps a NaN.
  // NOLINTBEGIN(misc-redundant-expression)
  if (reduction == Reduction::kSum) each([](T x, T y) { return static_cast<T>(x + y); });
  if (reduction == Reduction::kMax) each([](T x, T y) { return x > y || x != x ? x : y; });
  if (reduction == Reduction::kMin) each([](T x, T y) { return x < y || x != x ? x : y; });
  // NOLINTEND(misc-redundant-expression)
}

// Each member has two mailboxes and alternates between them. So when it fills one, it has passed a
// barrier that every member reached only after reading that mailbox's last contents.
class ShmGroup : public ProcessGroup {
 public:
  ShmGroup(const std::string& key, int index, int size, Store& store, bool spin)
      : index_(index), size_(size), spin_(spin) {
    if (size == 1) return;
    const size_t bytes = sizeof(ShmBarrier) + sizeof(Mailbox) * 2 * size;
    Descriptor memory;
    if (index == 0) {
      memory = Descriptor(memfd_create("shakedown", MFD_CLOEXEC));
      if (memory.number() < 0 || ftruncate(memory.number(), static_cast<off_t>(bytes)) != 0) {
        throw SystemError(errno, "cannot make shared memory");
      }
      store.Set(key, fmt::format("/proc/{}/fd/{}", getpid(), memory.number()));
    } else {
      memory = Descriptor(open(store.Wait(key).c_str(), O_RDWR | O_CLOEXEC));
      if (memory.number() < 0) {
        Fail(ErrorType::kUnavailable,
             "cannot reach the group's first member: it has ended, or runs on another host or as "
             "another user");
      }
    }
    mapping_ = Mapping(bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory.number(),
                       "shared memory");
    // The first member keeps its descriptor open until all have used it.
    Wait();
  }

  int index() const override { return index_; }
  int size() const override { return size_; }

  void Barrier() override {
    if (size_ > 1) Exchange({}, {});
  }

  void Broadcast(const void* in, void* out, int64_t bytes, int root) override {
    Require(root >= 0 && root < size_, "root {} is outside a group of {}", root, size_);
    for (int64_t done = 0; done < bytes && size_ > 1; done += kPieceBytes) {
      const auto count = static_cast<size_t>(std::min(kPieceBytes, bytes - done));
      Exchange({Call::kBroadcast, root, bytes},
               {static_cast<const std::byte*>(in) + done, index_ == root ? count : 0});
      if (index_ != root) std::memcpy(static_cast<std::byte*>(out) + done, Data(root), count);
    }
    if (index_ == root && in != out) std::memcpy(out, in, bytes);
  }

  void AllReduce(const void* in, void* out, int64_t count, DType dtype,
                 Reduction reduction) override {
    if (size_ == 1) return Broadcast(in, out, count * SizeOf(dtype), 0);
    const Call call{Call::kAllReduce, static_cast<int>(dtype) * 4 + static_cast<int>(reduction),
                    count * SizeOf(dtype)};
    VisitDType(dtype, [&](auto zero) {
      using T = decltype(zero);
      constexpr int64_t kPiece = kPieceBytes / sizeof(T);
      for (int64_t done = 0; done < count; done += kPiece) {
        const std::span piece(static_cast<const T*>(in) + done, std::min(kPiece, count - done));
        Exchange(call, std::as_bytes(piece));
        ReducePiece(static_cast<T*>(out) + done, std::ssize(piece), reduction);
      }
    });
  }

 private:
  void Wait() { reinterpret_cast<ShmBarrier*>(mapping_.data())->Wait(size_, spin_); }

  Mailbox& MailboxOf(int member) const {
    return reinterpret_cast<Mailbox*>(mapping_.data() + sizeof(ShmBarrier))[2 * member + turn_];
  }

  template <typename T = std::byte>
  T* Data(int member) const {
    return reinterpret_cast<T*>(MailboxOf(member).data.data());
  }

  // Posts this member's piece, waits for all the others', and checks that they agree on the call.
  void Exchange(const Call& call, std::span<const std::byte> piece) {
    turn_ = 1 - turn_;
    MailboxOf(index_).call = call;
    std::ranges::copy(piece, Data(index_));
    Wait();
    for (int member = 0; member < size_; ++member) {
      if (MailboxOf(member).call == call) continue;
      Fail(ErrorType::kInvalidArgument,
           "the group's collectives do not match: member {} runs {}, and member {} {}", index_,
           call.Describe(), member, MailboxOf(member).call.Describe());
    }
  }

  // Always in member order, so that every member gets the same bits.
  template <typename T>
  void ReduceRange(T* out, int64_t begin, int64_t end, Reduction reduction) const {
    for (int member = 1; member < size_; ++member) {
      const T* so_far = member == 1 ? Data<T>(0) : out;
      Combine(so_far + begin, Data<T>(member) + begin, out + begin, end - begin, reduction);
    }
  }

  template <typename T>
  void ReducePiece(T* out, int64_t count, Reduction reduction) {
    if (size_ == 2 || count * size_ * int64_t{sizeof(T)} <= kReduceAloneBytes) {
      return ReduceRange(out, 0, count, reduction);
    }
    // Each member reduces one share and posts it over its own copy, which no other reads.
    const auto start = [&](int member) { return count * member / size_; };
    ReduceRange(out, start(index_), start(index_ + 1), reduction);
    std::copy(out + start(index_), out + start(index_ + 1), Data<T>(index_) + start(index_));
    Wait();
    for (int member = 0; member < size_; ++member) {
      const T* reduced = Data<T>(member);
      std::copy(reduced + start(member), reduced + start(member + 1), out + start(member));
    }
  }

  int index_;
  int size_;
  bool spin_;
  int turn_ = 0;
  Mapping mapping_;
};

}  // namespace

std::unique_ptr<ProcessGroup> JoinShmGroup(const std::string& key, int index, int size,
                                           Store& store, bool spin) {
  return std::make_unique<ShmGroup>(key, index, size, store, spin);
}

}  // namespace shakedown
